"""This module implements the workloads in PyTorch."""

import torch
from shapes import VOCAB
from torch import nn
from torch.nn import functional as F


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, 64)
        self.rnn = nn.LSTM(64, 256, batch_first=True)
        self.out = nn.Linear(256, VOCAB)

    def forward(self, x):
        return self.out(self.rnn(self.embed(x))[0])


class Cell(nn.Module):
    """A gated cell that no library ships, with its input products hoisted by hand."""

    def __init__(self):
        super().__init__()
        self.gate_x, self.new_x = nn.Linear(8, 64), nn.Linear(8, 64)
        self.gate_h, self.new_h = nn.Linear(64, 64, False), nn.Linear(64, 64, False)
        self.out = nn.Linear(64, 4)

    def forward(self, x):
        h = x.new_zeros(len(x), 64)
        for gate_x, new_x in zip(self.gate_x(x).unbind(1), self.new_x(x).unbind(1), strict=True):
            gate = torch.sigmoid(gate_x + self.gate_h(h))
            h = h + gate * (torch.tanh(new_x + self.new_h(gate * h)) - h)
        return self.out(h)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(128), nn.LayerNorm(128)
        self.qkv, self.proj = nn.Linear(128, 384), nn.Linear(128, 128)
        self.up, self.down = nn.Linear(128, 512), nn.Linear(512, 128)

    def forward(self, x):
        q, k, v = self.qkv(self.norm1(x)).unflatten(2, (3, 4, 32)).permute(2, 0, 3, 1, 4)
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.proj(heads.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x)), approximate="tanh"))


class Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, 128)
        self.position = nn.Parameter(0.02 * torch.randn(64, 128))
        self.rest = nn.Sequential(
            *(Block() for _ in range(4)), nn.LayerNorm(128), nn.Linear(128, VOCAB)
        )

    def forward(self, x):
        return self.rest(self.embed(x) + self.position)


def mlp(a, b, c, d):
    return nn.Sequential(nn.Linear(a, b), nn.ReLU(), nn.Linear(b, c), nn.ReLU(), nn.Linear(c, d))


def cnn():
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Linear(128, 10),
    ).to(memory_format=torch.channels_last)  # fmt: skip


class Residual(nn.Module):
    def __init__(self, given, filters, stride):
        super().__init__()
        self.main = nn.Sequential(
            *normed_conv(given, filters, 3, stride), nn.ReLU(), *normed_conv(filters, filters, 3, 1)
        )
        self.skip = nn.Sequential(*normed_conv(given, filters, 1, stride) if stride > 1 else ())

    def forward(self, x):
        return F.relu(self.main(x) + self.skip(x))


def normed_conv(given, filters, kernel, stride):
    return nn.Conv2d(given, filters, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(
        filters
    )


def resnet():
    return nn.Sequential(
        *normed_conv(3, 16, 3, 1), nn.ReLU(),
        Residual(16, 16, 1), Residual(16, 32, 2), Residual(32, 64, 2),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10),
    ).to(memory_format=torch.channels_last)  # fmt: skip


class Gru(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(2000, 64)
        self.rnn = nn.GRU(64, 128, batch_first=True)
        self.out = nn.Linear(128, 8)

    def forward(self, x, lengths):
        # On a CPU, running the padding too is faster than packing the rows.
        return self.out(self.rnn(self.embed(x))[0][torch.arange(len(x)), lengths - 1])


class Wide(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(26000, 16)
        self.rest = mlp(26 * 16 + 100, 256, 256, 4)

    def forward(self, x, numbers):
        return self.rest(torch.cat([self.embed(x).flatten(1), numbers], 1))


def make_step(workload, compiled):
    model = {
        "tabular": lambda: mlp(32, 64, 64, 4),
        "mlp": lambda: mlp(784, 512, 256, 10),
        "cnn": cnn,
        "lstm": Lstm,
        "cell": Cell,
        "gpt": Gpt,
        "resnet": resnet,
        "gru": Gru,
        "wide": Wide,
    }[workload]()
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)

    def loss_of(y, x, *others):
        logits = model(x.permute(0, 3, 1, 2) if x.ndim == 4 else x, *others)
        return F.cross_entropy(logits.flatten(0, -2), y.flatten())

    loss_of = torch.compile(loss_of) if compiled else loss_of

    def step(*arrays):
        optimizer.zero_grad()
        loss = loss_of(*map(torch.from_numpy, arrays))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
