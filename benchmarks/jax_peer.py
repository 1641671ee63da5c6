"""This module implements the workloads in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from shapes import VOCAB

rng = np.random.default_rng(0)


def weight(*shape):
    return jnp.asarray(rng.standard_normal(shape, dtype=np.float32) / np.prod(shape[:-1]) ** 0.5)


def layer(*shape):
    return weight(*shape), jnp.zeros(shape[-1])


def dense(p, x):
    return x @ p[0] + p[1]


def norm(p, x):
    return jax.nn.standardize(x) * p[0] + p[1]


def mlp(p, x):
    for hidden in p[:-1]:
        x = jax.nn.relu(dense(hidden, x))
    return dense(p[-1], x)


def cnn(p, x):
    for w, b in p[:2]:
        x = jax.lax.conv_general_dilated(
            x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        n, h, _, c = x.shape
        x = jax.nn.relu(x + b).reshape(n, h // 2, 2, h // 2, 2, c).max((2, 4))
    return mlp(p[2:], x.reshape(len(x), -1))


def lstm(p, x):
    def cell(state, gates):
        i, f, g, o = jnp.split(gates + state[0] @ p[2], 4, -1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    zero = jnp.zeros((len(x), 256))
    return dense(p[3], jax.lax.scan(cell, (zero, zero), dense(p[1], p[0][x.T]))[1]).swapaxes(0, 1)


def gated(p, x):
    def cell(h, inputs):
        gate = jax.nn.sigmoid(inputs[0] + h @ p[2])
        return h + gate * (jnp.tanh(inputs[1] + (gate * h) @ p[3]) - h), None

    x = x.swapaxes(0, 1)
    return dense(
        p[4],
        jax.lax.scan(cell, jnp.zeros((x.shape[1], 64)), (dense(p[0], x), dense(p[1], x)))[0],
    )


def gpt(p, x):
    x = p[0][x] + p[1]
    for norm1, qkv, proj, norm2, up, down in p[2]:
        q, k, v = (
            part.reshape(-1, 64, 4, 32) for part in jnp.split(dense(qkv, norm(norm1, x)), 3, -1)
        )
        x = x + dense(proj, jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
        x = x + dense(down, jax.nn.gelu(dense(up, norm(norm2, x))))
    return dense(p[4], norm(p[3], x))


def unit():
    return jnp.ones(128), jnp.zeros(128)


def block():
    return unit(), layer(128, 384), layer(128, 128), unit(), layer(128, 512), layer(512, 128)


def normed_conv(p, x, stride=1):
    """The running statistics are left out, which spares this peer a little work."""
    padding = [(len(p[0]) // 2,) * 2] * 2
    x = jax.lax.conv_general_dilated(
        x, p[0], (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    return jax.nn.standardize(x, (0, 1, 2)) * p[1] + p[2]


def resnet(p, x):
    x = jax.nn.relu(normed_conv(p[0], x))
    for first, second, *skip in p[1]:
        inner = normed_conv(second, jax.nn.relu(normed_conv(first, x, 1 + len(skip))))
        x = jax.nn.relu(inner + (normed_conv(skip[0], x, 2) if skip else x))
    return dense(p[2], x.mean((1, 2)))


def filters(kernel, given, count):
    return weight(kernel, kernel, given, count), jnp.ones(count), jnp.zeros(count)


def residual(given, count):
    skip = [filters(1, given, count)] if count > given else []
    return [filters(3, given, count), filters(3, count, count), *skip]


def gru(p, x, lengths):
    def cell(h, inputs):
        given, recurring = jnp.split(inputs[0], 3, -1), jnp.split(dense(p[2], h), 3, -1)
        reset, keep = (jax.nn.sigmoid(given[gate] + recurring[gate]) for gate in (0, 1))
        new = jnp.tanh(given[2] + reset * recurring[2])
        return jnp.where(inputs[1] < lengths[:, None], new + keep * (h - new), h), None

    steps = dense(p[1], p[0][x.T]), jnp.arange(x.shape[1])
    return dense(p[3], jax.lax.scan(cell, jnp.zeros((len(x), 128)), steps)[0])


def wide(p, x, numbers):
    return mlp(p[1:], jnp.concatenate([p[0][x].reshape(len(x), -1), numbers], 1))


def make_step(workload):
    model, params = {
        "tabular": lambda: (mlp, [layer(32, 64), layer(64, 64), layer(64, 4)]),
        "mlp": lambda: (mlp, [layer(784, 512), layer(512, 256), layer(256, 10)]),
        "cnn": lambda: (
            cnn,
            [layer(3, 3, 1, 32), layer(3, 3, 32, 64), layer(3136, 128), layer(128, 10)],
        ),
        "lstm": lambda: (
            lstm,
            [weight(VOCAB, 64), layer(64, 1024), weight(256, 1024), layer(256, VOCAB)],
        ),
        "cell": lambda: (
            gated,
            [layer(8, 64), layer(8, 64), weight(64, 64), weight(64, 64), layer(64, 4)],
        ),
        "gpt": lambda: (
            gpt,
            [
                weight(VOCAB, 128),
                weight(64, 128),
                [block() for _ in range(4)],
                unit(),
                layer(128, VOCAB),
            ],
        ),
        "resnet": lambda: (
            resnet,
            [
                filters(3, 3, 16),
                [residual(16, 16), residual(16, 32), residual(32, 64)],
                layer(64, 10),
            ],
        ),
        "gru": lambda: (gru, [weight(2000, 64), layer(64, 384), layer(128, 384), layer(128, 8)]),
        "wide": lambda: (
            wide,
            [weight(26000, 16), layer(516, 256), layer(256, 256), layer(256, 4)],
        ),
    }[workload]()
    adam = optax.adam(1e-3)

    def update(state, y, *inputs):
        loss, grads = jax.value_and_grad(
            lambda p: optax.softmax_cross_entropy_with_integer_labels(model(p, *inputs), y).mean()
        )(state[0])
        changes, moments = adam.update(grads, state[1])
        return (optax.apply_updates(state[0], changes), moments), loss

    update = jax.jit(update, donate_argnums=0)
    state = (params, adam.init(params))

    def step(*arrays):
        nonlocal state
        state, loss = update(state, *arrays)
        return float(loss)

    return step
