"""This module writes random valid recipes with their data, by shape rules of its own."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

SIZES = (1, 2, 3, 3, 4, 5, 8, 17, 70)  # most leave a remainder in vectors and tiles of any width
MOST_ENTRIES = 1200
ACTIVATIONS = ("tanh", "relu", "gelu", "gelu_tanh", "silu", "sigmoid", "elu", "softplus")
UNARY = (
    *(f"{name}(@)" for name in (*ACTIVATIONS, "sin", "cos", "erf", "abs", "leaky_relu")),
    *("-@", "@ * 0.5 + 1", "sqrt(@**2 + 1)", "log1p(square(@))", "exp(-abs(@))", "tanh(@)**3"),
    *("clip(@, -0.53, 0.71)", "where(@ > 0.13, @, sin(@))", "@ + stop_gradient(cos(@))"),
    *("@ + floor(@ + 0.37) / 8", "@ * cos(round(@ + 0.13))"),
)
BINARY = ("A + B", "A - B", "A * tanh(B)", "A / (2 + sin(B))", "maximum(A, B + 0.13)")
REDUCTIONS = ("tanh(sum(@))", "mean(@)", "max(@)", "min(@)", "tanh(logsumexp(@))")


class Known(NamedTuple):
    path: str
    shape: tuple[int, ...]


@dataclass
class Body:
    """A body while it is being written."""

    visible: list[Known]
    depth: int = 0
    is_enclosed: bool = False
    """Whether it is in a loop, a case or a clone."""
    sees_fields: bool = True
    nodes: dict = field(default_factory=dict)
    reusable: list[tuple[str, tuple, tuple]] = field(default_factory=list)
    """Layers, with the shapes that they take and give."""

    def inner(self, *given, **changes):
        outer = [each for each in self.visible if each.path != "input"]
        changes = {"visible": [*outer, *given], **changes}
        return replace(self, depth=self.depth + 1, nodes={}, reusable=[], **changes)


@dataclass
class Example:
    recipe: dict
    columns: dict = field(repr=False)
    shapes: dict[str, tuple] = field(repr=False)
    """Of the top-level nodes."""


class Writer:
    """A method in `KINDS` gives a node that reads `x` and its shape, or None if `x` won't do."""

    def __init__(self, random):
        self.random, self.pick = random, random.choice
        self.blocks, self.kinds, self.count = {}, set(), 0

    def maybe(self, one_in=2):
        return self.random.randrange(one_in) == one_in - 1

    def size(self, beside=()):
        return self.pick([n for n in SIZES if n == 1 or n * math.prod(beside) <= MOST_ENTRIES])

    def some(self, **options):
        return {key: value for key, value in options.items() if self.maybe()}

    def name(self):
        self.count += 1
        return f"n{self.count}"

    def example(self):
        shape = ()
        for _ in range(self.random.randint(1, 3)):
            shape = (self.size((3, *shape)), *shape)
        self.words = self.pick(SIZES[:6])
        top = Body([Known("x", shape)])
        last = self.grow(top, self.random.randint(1, 4))
        ends = dict.fromkeys([last, self.pick(top.visible)])
        joined = ", ".join(f"flatten({each.path})" for each in ends)
        top.nodes["out"] = {"type": "dense", "from": f"tanh(concat({joined}, [1]))", "units": 3}
        batch = self.pick((1, 2, 3, 5, 17, 70))
        rows = batch + self.random.randint(1, batch)  # the second batch is mostly short
        draws = np.random.default_rng(self.random.randrange(1000))
        columns = {"x": draws.standard_normal((rows, *shape)), "y": draws.random((rows, 3))}
        columns["words"] = draws.integers(7, size=(rows, self.words))
        columns |= {"label": draws.integers(3, size=rows), "count": draws.integers(6, size=rows)}
        fields = {name: {"type": "number"} for name in columns}
        fields |= {"words": {"type": "category", "classes": 7}}
        fields |= {"label": {"type": "category", "classes": 3}}
        recipe = {
            "dtype": self.pick(("float32", "float64")),
            "data": {"train": "data.npz", "fields": fields},
            "blocks": self.blocks,
            "model": top.nodes,
            "outputs": {self.pick(("y", "label")): "out"},
            **self.some(loss=self.loss()),
            "train": self.training(top, batch),
            "parallel": {"backend": "none", "threads": 1, "shards": self.pick((1, 1, 2, 3))},
        }
        recipe["engine"] = self.pick(("numpy", "fused"))
        shapes = {path: shape for path, shape in top.visible if path in top.nodes}
        return Example(recipe, columns, shapes)

    def loss(self):
        return self.pick(
            (
                "target_loss + 0.1 * sum(out.weight**2)",
                {"value": "huber(out, y)", "weight": "count + 1"},
                "target_loss + sum(mean_rows(out)**2)",
                "cross_entropy(all_rows(tanh(out)) @ (out + y), row_index, smoothing=0.1)",
                "target_loss + mean((all_rows(label) == label) * tanh(all_rows(out) @ y))",
                "mae(out, y) + cross_entropy(out, label, smoothing=0.1)",
            )
        )

    def training(self, top, batch):
        optimizers = [{"type": "sgd"}, {"type": "sgd", "momentum": 0.9, "weight_decay": 0.1}]
        # Their usual `eps` would turn the rounding of a gradient of 0 into a full step.
        optimizers += [{"type": name, "eps": 1} for name in ("adamw", "rmsprop", "adagrad")]
        options = {"steps": 3, "batch": batch, "optimizer": self.pick(optimizers) | {"lr": 0.02}}
        layers = [name for name, node in top.nodes.items() if isinstance(node, dict)][:-1]
        for key in ("freeze", "stop_gradient") if layers else ():
            options |= {key: self.pick(layers)} if self.maybe(4) else {}
        return options | {"keep": "last"} | ({"clip": 0.5} if self.maybe(4) else {})

    def grow(self, body, count):
        """Add that many nodes. The last one is returned."""
        for _ in range(count):
            x = self.pick(body.visible) if self.maybe(5) else body.visible[-1]
            while True:
                kinds = KINDS + CONTAINERS * max(0, 2 - body.depth)
                start = self.random.randrange(len(kinds))
                made = (kind(self, body, x) for kind in kinds[start:] + kinds[:start])
                node, shape, *members = next(filter(None, made))
                if math.prod(shape) <= 4 * MOST_ENTRIES:
                    break
                x = Known(f"mean({x.path})", ())
            self.add(body, x, node, shape, members)
        return body.visible[-1]

    def add(self, body, x, node, shape, members=()):
        name = self.name()
        if isinstance(node, dict):
            self.kinds.add(node.get("type"))
            if node.get("type") in ("dense", "conv", "layer_norm", "gru", "attention"):
                body.reusable += [] if "from" in node else [(name, x.shape, shape)]
            if (
                node.get("type") not in ("loop", "param", "embedding", "state")
                and "from" not in node
            ):
                node = node | {"from": x.path}
                node |= {"repeat": 2} if shape == x.shape and self.may_repeat(node, members) else {}
        body.nodes[name] = node
        body.visible += [Known(name, shape)]
        for member, own in members:
            body.visible.insert(
                len(body.visible) - self.maybe(), Known(f"{name}.{member}", tuple(own))
            )
        return Known(name, shape)

    def may_repeat(self, node, members):
        return "type" in node and not members and self.maybe(3)

    def ending_in(self, body, count, shape):
        """Grow a body whose last node has that shape, and stays small."""
        last = self.grow(body, count)
        if last.shape != shape:
            layer = {"type": "dense", "from": f"flatten({last.path})", "units": math.prod(shape)}
            last = self.add(body, last, layer, (math.prod(shape),))
        return self.add(body, last, f"tanh(reshape({last.path}, {list(shape)}))", shape)

    def lengths(self, body, steps):
        return self.some(lengths=f"minimum(count, {steps})") if body.sees_fields else {}

    def elementwise(self, body, x):
        return self.pick(UNARY).replace("@", x.path), x.shape

    def combined(self, body, x):
        def fits(shape):
            return all(1 in pair or len({*pair}) == 1 for pair in zip(shape[::-1], x.shape[::-1]))  # noqa: B905

        other = self.pick([each for each in [*body.visible, x] if fits(each.shape)])
        text = self.pick(BINARY).replace("A", x.path).replace("B", other.path)
        return text, np.broadcast_shapes(x.shape, other.shape)

    def reduced(self, body, x):
        if not x.shape:
            return None
        axis, keep = self.random.randrange(len(x.shape)), self.maybe()
        reduction = self.pick(REDUCTIONS).replace("@", f"{x.path}, axis={axis}, keepdims={keep}")
        along = [f"{name}({x.path}, axis={axis})" for name in ("softmax", "log_softmax", "flip")]
        along += [f"tanh(cumsum({x.path}, axis={axis}))"]
        along += [f"sort({x.path}, axis={axis}, descending={keep})"]
        if self.maybe(6):
            k = self.random.randint(1, x.shape[axis])
            return f"top_k({x.path}, {k}, {axis})", (*x.shape[:axis], k, *x.shape[axis + 1 :])
        if self.maybe():
            return self.pick(along + [f"{x.path} - {reduction}"] * keep), x.shape
        return reduction, np.zeros(x.shape).sum(axis, keepdims=keep).shape

    def rearranged(self, body, x):
        """NumPy tells the shape."""
        forms = ["@[None]", "stack(@, sin(@), axis=-1)"] if len(x.shape) < 3 else []
        forms.append("flatten(@)")
        if x.shape:
            forms += ["transpose(@)", "@[::-1]", "@[..., ::2]", "@[-1]", "@[..., [0, -1, 0]]"]
            forms += ["concat(@, sin(@), axis=0)", "concat(@[..., :1], @, axis=-1)"]
            forms += [f"reshape(@, {list(x.shape[::-1])})", f"@[{x.shape[0] // 2}:]"]
            forms += ["@[label % 1]", f"@[label % {x.shape[0]}]"] * body.sees_fields
        if len(x.shape) == 2:
            forms += ["tanh(matmul(@, transpose(@)))", "tanh(matmul(transpose(@), sin(@)))"]
        form = self.pick(forms)
        names = {**vars(np), "flatten": np.ravel, "label": 0, "a": np.zeros(x.shape)}
        names["stack"] = lambda *parts, axis: np.stack(parts, axis)
        names["concat"] = lambda *parts, axis: np.concatenate(parts, axis)
        shape = np.shape(eval(form.replace("@", "a"), names))
        text = form.replace("@", x.path)
        if "matmul" in form:
            text = text.replace("matmul", "").replace(", ", " @ ")
        return text, shape

    def derivative(self, body, x):
        is_blocked = self.kinds & {"batch_norm", "mixup", "with"}
        if is_blocked or body.depth or x.path == "x" or len(body.nodes) > 1:
            return None
        return f"tanh(grad(sin({x.path}) * mean(x), x))", body.visible[0].shape

    def dense(self, body, x):
        if not x.shape:
            return None
        units = self.size(x.shape[:-1])
        options = self.some(activation=self.pick(ACTIVATIONS), bias=False)
        return {"type": "dense", "units": units, **options}, (*x.shape[:-1], units)

    def convolution(self, body, x):
        if len(x.shape) not in (2, 3):
            return None
        *extents, channels = x.shape
        is_transposed = self.maybe(3)
        kernel, stride, dilation, padding = (
            [self.pick(choices) for _ in extents]
            for choices in ((1, 2, 3, 3, 5), (1, 1, 2, 3), (1, 1, 2), (0, 1, 2))
        )
        sizes = []
        for n, k, s, d, p in zip(extents, kernel, stride, dilation, padding, strict=True):
            reach = (k - 1) * d + 1 - 2 * p
            sizes.append((n - 1) * s + reach if is_transposed else (n - reach) // s + 1)
        if min(sizes) < 1 or self.maybe(4):
            pairs = zip(extents, stride, strict=True)
            padding, sizes = "same", [n * s if is_transposed else -(-n // s) for n, s in pairs]
        groups = self.pick([n for n in (1, 1, 2, 3, channels) if channels % n == 0])
        filters = groups * self.size((groups, *sizes))
        node = {"type": "conv_transpose" if is_transposed else "conv", "filters": filters}
        node |= {"kernel": kernel, "stride": stride, "dilation": dilation, "padding": padding}
        return node | {"groups": groups} | self.some(activation="tanh"), (*sizes, filters)

    def pooling(self, body, x):
        if len(x.shape) not in (2, 3):
            return None
        *extents, channels = x.shape
        kind = self.pick(("max_pool", "avg_pool", "patches", "upsample", "global_pool", "flatten"))
        size, stride = min(self.pick((2, 3)), *extents), self.pick((1, 2, 3))
        padding = self.random.randint(0, size // 2) * (kind != "patches")
        counts = [(n + 2 * padding - size) // stride + 1 for n in extents]
        window = {"type": kind, "size": size, "stride": stride}
        match kind:
            case "patches":
                return window | {"crop": True}, (math.prod(counts), size ** len(extents) * channels)
            case "upsample":
                return {"type": kind}, (*(2 * n for n in extents), channels)
            case "global_pool" | "flatten":
                return {"type": kind}, (math.prod(x.shape) if kind == "flatten" else channels,)
        return window | {"padding": padding}, (*counts, channels)

    def normalisation(self, body, x):
        if not x.shape:
            return None
        kinds = ["layer_norm", "rms_norm", "group_norm"]
        if not body.is_enclosed:
            kinds.append("batch_norm")
        # A constant normalises to 0 but for rounding, whose sign would decide a `relu`'s gradient.
        node = {"type": self.pick(kinds), "eps": 0.1, **self.some(activation="silu")}
        groups = self.pick([n for n in (1, 2, x.shape[-1]) if x.shape[-1] % n == 0])
        return node | ({"groups": groups} if node["type"] == "group_norm" else {}), x.shape

    def noise(self, body, x):
        spatial = [{"type": "random_flip"}, {"type": "random_crop", "padding": 1}]
        nodes = [{"type": "dropout", "rate": 0.3}] + spatial * (len(x.shape) in (2, 3))
        if len(x.shape) == 3:
            nodes.append({"type": "random_resized_crop", "scale": [0.3, 1]})
            jitter = {"type": "color_jitter", "brightness": 0.3, "contrast": 0.3, "saturation": 0.3}
            nodes += [jitter] * (x.shape[2] in (1, 3))
        if not (body.depth or "mixup" in self.kinds):
            nodes.append({"type": "mixup", "from": x.path, "alpha": 0.6, "with": ["label", "y"]})
        node = self.pick(nodes)
        if node["type"].startswith("random") and not (body.depth or body.nodes) and self.maybe():
            self.kinds.add("with")
            node = node | {"with": "x"}
        return node, x.shape

    def resized(self, body, x):
        if len(x.shape) != 3:
            return None
        size, mode = (
            [self.pick(SIZES[:6]), self.pick(SIZES[:6])],
            self.pick(("bilinear", "bicubic")),
        )
        return {"type": "interpolate", "size": size, "mode": mode}, (*size, x.shape[2])

    def state(self, body, x):
        if body.is_enclosed:
            return None
        total = self.pick(("mean_rows(tanh(@))", "max(all_rows(tanh(@)), axis=0)"))
        change = f"n{self.count + 1} / 2 + {total.replace('@', x.path)}"
        return {"type": "state", "shape": list(x.shape), "init": "normal", "next": change}, x.shape

    def table(self, body, x):
        if not body.sees_fields or self.maybe(3):
            return {"type": "param", "shape": list(x.shape), "init": "normal"}, x.shape
        units = self.size()
        return {"type": "embedding", "from": "words", "units": units}, (self.words, units)

    def attention(self, body, x):
        if len(x.shape) != 2 or x.shape[0] > 20 or x.shape[1] > 100:
            return None
        heads = self.pick([n for n in (1, 2, 3, 4) if x.shape[1] % n == 0])
        options = self.some(causal=True, dropout=0.3) | self.lengths(body, x.shape[0])
        return {"type": "attention", "heads": heads, **options}, x.shape

    def recurrent(self, body, x):
        if len(x.shape) != 2 or x.shape[0] > 20:
            return None
        steps, units, both = x.shape[0], self.size(), self.maybe(4)
        node = {"type": self.pick(("rnn", "gru", "lstm")), "units": units, "bidirectional": both}
        width = units * (1 + both)
        return node | self.lengths(body, steps), (steps, width), ("last", [width])

    def reuse(self, body, x):
        fitting = [(name, gives) for name, takes, gives in body.reusable if takes == x.shape]
        return fitting and ({"use": fitting[-1][0]}, fitting[-1][1])

    def block(self, body, x):
        given = Known("input", x.shape)
        if self.maybe():
            last = self.closed(inner := body.inner(given), self.grow(inner, 2))
            return {"type": "block", "body": inner.nodes}, last.shape
        inner = body.inner(visible=[given], sees_fields=False)
        last, name = self.closed(inner, self.grow(inner, 2)), self.name()
        self.blocks[name] = {"body": inner.nodes}
        return {"type": name}, last.shape

    def closed(self, body, last):
        """A body's value is its last node, and never a member of that."""
        return last if last.path in body.nodes else self.add(body, last, last.path, last.shape)

    def loop(self, body, x):
        is_over = bool(x.shape) and x.shape[0] <= 20 and not self.maybe(4)
        steps = x.shape[0] if is_over else self.random.randint(1, 4)
        piece = Known(self.name(), x.shape[1:]) if is_over else x
        state = Known(self.name(), self.pick([(self.size(),), piece.shape or (2,)]))
        if math.prod(state.shape) > 100:
            state = state._replace(shape=(3,))
        inner = body.inner(state, piece, is_enclosed=True)
        joined = f"concat(flatten({piece.path}), flatten({state.path}))"
        if piece.shape == state.shape and self.maybe():
            self.add(inner, piece, f"{piece.path} + {state.path}", state.shape)
        else:
            units = self.size()
            self.add(inner, piece, {"type": "dense", "from": joined, "units": units}, (units,))
        last = self.ending_in(inner, self.random.randint(0, 1), state.shape)
        states = {state.path: {"size": list(state.shape), "next": last.path}}
        states[state.path] |= self.some(init=f"mean({x.path})")
        members = [(state.path, state.shape)]
        if self.maybe(3):  # it lags behind the other
            states[late := self.name()] = {"size": list(state.shape), "next": state.path}
            members.append((late, state.shape))
        node = {"type": "loop", "state": states, "body": inner.nodes}
        node |= {"over": {piece.path: x.path}} if is_over else {"steps": steps}
        node |= self.lengths(body, steps) | self.some(reverse=True)
        node |= {"until": f"mean({last.path}) > 0.13"} if self.maybe(4) else {}
        node |= {"truncate": 2} if self.maybe(6) else {}
        return node, (steps, *state.shape), *members

    def switch(self, body, x):
        shape = x.shape if math.prod(x.shape) <= 100 and self.maybe() else (self.size(),)
        tests = ["mean(input) > 0.013", "flatten(input)[0] < -0.13"]
        tests += ["label == 1", "count > 9"] * body.sees_fields
        cases = {}
        for left in reversed(range(self.pick((2, 2, 3)))):
            inner = body.inner(Known("input", x.shape), is_enclosed=True)
            self.ending_in(inner, self.random.randint(0, 1), shape)
            cases[self.name()] = {"body": inner.nodes} | (
                {"when": self.pick(tests)} if left else {}
            )
        return {"type": "switch", "cases": cases}, shape

    def clone(self, body, x):
        if not x.shape:
            return None
        inner = body.inner(Known("input", x.shape[1:]), is_enclosed=True)
        last = self.closed(inner, self.grow(inner, self.random.randint(1, 2)))
        node = {"type": "clone", "body": inner.nodes, "copies": x.shape[0] <= 5 and self.maybe()}
        return node, (x.shape[0], *last.shape)


KINDS = [Writer.elementwise, Writer.combined, Writer.convolution, Writer.attention]
KINDS += [Writer.recurrent, Writer.reduced, Writer.pooling, Writer.normalisation, Writer.reuse]
KINDS += [Writer.convolution, Writer.dense, Writer.dense, Writer.derivative, Writer.rearranged]
KINDS += [Writer.noise, Writer.table, Writer.rearranged, Writer.combined]
KINDS += [Writer.resized, Writer.noise, Writer.state]
CONTAINERS = [Writer.clone, Writer.block, Writer.loop, Writer.switch]

examples = st.randoms(use_true_random=False).map(lambda random: Writer(random).example())
