"""This module implements the workloads in PyTorch."""

import torch
from shapes import SEPARABLE, VOCAB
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
    def __init__(self, width=128, heads=4):
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        q, k, v = self.qkv(self.norm1(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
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


class TiedDecoder(nn.Module):
    def __init__(self, tokens, width, heads, layers, words):
        super().__init__()
        self.embed = nn.Embedding(words, width)
        nn.init.normal_(self.embed.weight, std=0.02)
        self.position = nn.Parameter(0.02 * torch.randn(tokens, width))
        self.rest = nn.Sequential(
            *(Block(width, heads) for _ in range(layers)), nn.LayerNorm(width)
        )

    def forward(self, x):
        return F.linear(self.rest(self.embed(x) + self.position), self.embed.weight)


class Adapted(nn.Module):
    def __init__(self, base, rank=8, alpha=16):
        super().__init__()
        self.base, self.scale = base, alpha / rank
        self.a = nn.Linear(base.in_features, rank, False)
        self.b = nn.Linear(rank, base.out_features, False)
        nn.init.zeros_(self.b.weight)

    def forward(self, x):
        return self.base(x) + self.b(self.a(x) * self.scale)


def gpt2_lora():
    model = TiedDecoder(128, 768, 12, 6, 50257).requires_grad_(False)
    for block in model.rest[:-1]:
        block.up, block.down = Adapted(block.up), Adapted(block.down)
    return model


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


def normed_conv(given, filters, kernel, stride, groups=1):
    conv = nn.Conv2d(given, filters, kernel, stride, kernel // 2, groups=groups, bias=False)
    return conv, nn.BatchNorm2d(filters)


def resnet():
    return nn.Sequential(
        *normed_conv(3, 16, 3, 1), nn.ReLU(),
        Residual(16, 16, 1), Residual(16, 32, 2), Residual(32, 64, 2),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10),
    ).to(memory_format=torch.channels_last)  # fmt: skip


def classifier(layers):
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)
    return nn.Sequential(*layers, *head).to(memory_format=torch.channels_last)


def resnet18():
    layers = [*normed_conv(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for given, filters in ((64, 64), (64, 128), (128, 256), (256, 512)):
        layers += Residual(given, filters, filters // given), Residual(filters, filters, 1)
    return classifier(layers)


def mobilenet():
    layers = [*normed_conv(3, 32, 3, 2), nn.ReLU(inplace=True)]
    for given, filters, stride in SEPARABLE:
        layers += *normed_conv(given, given, 3, stride, groups=given), nn.ReLU(inplace=True)
        layers += *normed_conv(given, filters, 1, 1), nn.ReLU(inplace=True)
    return classifier(layers)


def embedding():
    return nn.Sequential(nn.Embedding(1_000_000, 32), nn.Flatten(), mlp(26 * 32, 256, 256, 4))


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
        "large_mlp": lambda: mlp(2048, 4096, 2048, 10),
        "embedding": embedding,
        "gpt2": lambda: TiedDecoder(128, 768, 12, 6, 50257),
        "gpt2_lora": gpt2_lora,
        "long": lambda: TiedDecoder(2048, 128, 4, 4, VOCAB),
        "resnet18": resnet18,
        "mobilenet": mobilenet,
    }[workload]()
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)

    def loss_of(y, x, *others):
        logits = model(x.permute(0, 3, 1, 2) if x.ndim == 4 else x, *others)
        return F.cross_entropy(logits.flatten(0, -2), y.flatten())

    loss_of = torch.compile(loss_of) if compiled else loss_of

    def step(*arrays):
        optimizer.zero_grad()
        loss = loss_of(*map(torch.as_tensor, arrays))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
