"""The programs on which the rules of the estimate are tuned. They have few ops and large arrays."""

import jax
import jax.numpy as jnp
from jax import lax

from programs import family


def norm(x):
    wide = x.astype(jnp.float32)
    return (wide * lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype)


def cross_entropy(logits, labels):
    scores = jax.nn.log_softmax(logits.astype(jnp.float32))
    return -jnp.take_along_axis(scores, labels[..., None], -1).mean()


def attend(x, qkv, out, causal):
    q, k, v = jnp.split((x @ qkv).reshape(*x.shape[:2], -1, 3 * 64), 3, -1)
    return jax.nn.dot_product_attention(q, k, v, is_causal=causal).reshape(x.shape) @ out


def layer_weights(d, width, *layers):
    def matrix(rows, columns, *axes):
        return d.array((*layers, rows * width, columns * width), *[None] * len(layers), *axes)

    wide, narrow = (d.fsdp, "model"), ("model", d.fsdp)
    return matrix(1, 3, *wide), matrix(1, 1, *narrow), matrix(1, 4, *wide), matrix(4, 1, *narrow)


def block(x, weights, causal=True):
    qkv, out, up, down = weights
    x += attend(norm(x), qkv, out, causal)
    return x + jax.nn.gelu(norm(x) @ up) @ down


@family("transformers")
def decoder(d):
    width, words, layers = d.pick(1024, 2048, 4096), d.pick(8192, 32768), d.pick(4, 12, 24)
    layer = d.pick(block, jax.checkpoint(block), jax.checkpoint(block))

    def loss(weights, tokens):
        embed, stack = weights
        x = lax.scan(lambda x, w: (d.by_batch(layer(x, w)), None), embed[tokens], stack)[0]
        return cross_entropy(x @ embed.T, tokens)

    weights = d.array((words, width), "model", d.fsdp), layer_weights(d, width, layers)
    tokens = d.array((d.pick(8, 16), d.pick(256, 512, 1024)), "data", dtype=jnp.int32)
    return d.training(loss, weights, tokens)


@family("transformers")
def encoder(d):
    width = d.pick(512, 1024, 2048)

    def loss(weights, x):
        return jnp.square(block(x, weights, causal=False)).mean()

    x = d.array((d.pick(16, 64), d.pick(128, 512, 2048), width), "data", dtype=d.real)
    return d.training(loss, layer_weights(d, width), x)


@family("transformers")
def prefill(d):
    width = d.pick(1024, 4096)

    def run(layers, x):
        for weights in layers:
            x = block(x, jax.tree.map(lambda w: w.astype(d.real), weights))
        return x

    x = d.array((8, d.pick(512, 2048, 4096), width), "data", dtype=d.real)
    return run, [layer_weights(d, width)] * 2, x


@family("transformers")
def decode(d):
    batch, length, heads, layers = d.pick(8, 32), d.pick(1024, 4096), 16, d.pick(4, 16)

    def run(cache, weights, x, position):
        def layer(x, own):
            (keys, values), w = own
            q, k, v = jnp.einsum("bhd,thde->tbhe", x, w)
            keys = lax.dynamic_update_index_in_dim(keys, k, position, 1)
            values = lax.dynamic_update_index_in_dim(values, v, position, 1)
            scores = jnp.einsum("bhd,blhd->bhl", q, keys)
            scores = jax.nn.softmax(jnp.where(jnp.arange(length) <= position, scores, -1e9))
            return x + jnp.einsum("bhl,blhd->bhd", scores, values), (keys, values)

        return lax.scan(layer, x, (cache, weights))

    cache = d.array((layers, batch, length, heads, 128), None, "data", None, "model", dtype=d.real)
    weights = d.array((layers, 3, heads, 128, 128), None, None, "model", dtype=d.real)
    x = d.array((batch, heads, 128), "data", "model", dtype=d.real)
    step = jax.jit(run, donate_argnums=d.pick((), 0))
    return step, (cache, cache), weights, x, d.array((), dtype=jnp.int32)


@family("transformers")
def gated_mlp(d):
    width, layers = d.pick(1024, 4096), d.pick(1, 2)

    def loss(weights, x):
        for gate, up, down in weights:
            x += (jax.nn.silu(norm(x) @ gate) * (norm(x) @ up)) @ down
        return jnp.square(x).mean()

    up = d.array((width, 3 * width), d.fsdp, "model")
    weights = [(up, up, d.array((3 * width, width), "model", d.fsdp))] * layers
    return d.training(loss, weights, d.array((d.pick(4096, 65536), width), "data", dtype=d.real))


@family("transformers")
def lora(d):
    width, words = d.pick(1024, 4096), d.pick(16384, 65536)

    def loss(adapter, frozen, head, x, labels):
        x = jnp.tanh(x @ frozen + x @ adapter[0] @ adapter[1])
        return cross_entropy(x @ head, labels)

    rows = d.pick(2048, 16384)
    return d.training(
        loss,
        (d.array((width, 16)), d.array((16, width))),
        d.array((width, width), d.fsdp, "model", dtype=d.real),
        d.array((width, words), d.fsdp, "model", dtype=d.real),
        d.array((rows, width), "data", dtype=d.real),
        d.array((rows,), "data", dtype=jnp.int32),
    )


def convolve(x, kernel, stride=1, groups=1):
    numbers = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, kernel, (stride,) * 2, "SAME", dimension_numbers=numbers, feature_group_count=groups
    )


def images(d, channels):
    size = d.pick(32, 64, 128)
    return d.array((d.pick(32, 128), size, size, channels), "data", dtype=d.real)


@family("convolutions")
def residual(d):
    channels = d.pick(32, 64, 128)

    def loss(kernels, x):
        y = jax.nn.relu(jax.nn.standardize(convolve(x, kernels[0]), (0, 1, 2)))
        return jax.nn.relu(x + convolve(y, kernels[1])).mean()

    return d.training(loss, [d.array((3, 3, channels, channels))] * 2, images(d, channels))


@family("convolutions")
def classifier(d):
    channels, x = d.pick(32, 64), images(d, 8)

    def loss(weights, x, labels):
        x = jax.nn.relu(convolve(x, weights[0]))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        x = jax.nn.relu(convolve(x, weights[1], 2))
        return cross_entropy(x.mean((1, 2)) @ weights[2], labels)

    shapes = (3, 3, 8, channels), (3, 3, channels, 2 * channels), (2 * channels, 1000)
    labels = d.array(x.shape[:1], "data", dtype=jnp.int32)
    return d.training(loss, list(map(d.array, shapes)), x, labels)


@family("convolutions")
def unet(d):
    c = d.pick(32, 64)

    def run(kernels, x):
        skip = jax.nn.silu(convolve(x, kernels[0]))
        low = jax.nn.silu(convolve(skip, kernels[1], 2))
        up = jnp.repeat(jnp.repeat(low, 2, 1), 2, 2)
        return convolve(jnp.concatenate([skip, up], -1), kernels[2])

    shapes = (3, 3, 8, c), (3, 3, c, 2 * c), (3, 3, 3 * c, 8)
    return run, [d.array(shape, dtype=d.real) for shape in shapes], images(d, 8)


@family("convolutions")
def separable(d):
    c = d.pick(64, 128)

    def loss(weights, x):
        y = norm(convolve(x, weights[0], groups=c))
        return jnp.square(x + jax.nn.gelu(y @ weights[1]) @ weights[2]).mean()

    weights = (
        d.array((7, 7, 1, c)),
        d.array((c, 4 * c), None, "model"),
        d.array((4 * c, c), "model"),
    )
    return d.training(loss, weights, images(d, c))


def expert_weights(d, experts, width):
    up, down = (experts, width, 2 * width), (experts, 2 * width, width)
    return d.array((width, experts)), d.array(up, "model"), d.array(down, "model")


@family("experts")
def dispatched(d):
    experts, width, tokens = d.pick(8, 32), d.pick(512, 1024), d.pick(512, 2048)

    def loss(weights, x):
        gates = jax.nn.softmax(x @ weights[0])
        chosen = jax.nn.one_hot(gates.argmax(-1), experts, dtype=jnp.int32)
        slots = jax.nn.one_hot(chosen.cumsum(1) * chosen - 1, 2 * tokens // experts, dtype=x.dtype)
        hidden = jnp.einsum("gtec,gtd->egcd", slots, x)
        hidden = jax.nn.relu(jnp.einsum("egcd,edf->egcf", hidden, weights[1]))
        hidden = jnp.einsum("egcf,efd->egcd", hidden, weights[2])
        return jnp.square(jnp.einsum("gtec,egcd->gtd", slots * gates[..., None], hidden)).mean()

    x = d.array((16, tokens, width), "data", dtype=d.real)
    return d.training(loss, expert_weights(d, experts, width), x)


@family("experts")
def sorted_experts(d):
    experts, width = d.pick(8, 16), d.pick(1024, 2048)

    def run(weights, x):
        router, up, down = (w.astype(x.dtype) for w in weights)
        gates, chosen = lax.top_k(jax.nn.softmax(x @ router), 2)
        order = jnp.argsort(chosen.reshape(-1))
        hidden = x[order // 2].reshape(experts, -1, width)
        hidden = (jax.nn.gelu(hidden @ up) @ down).reshape(-1, width)
        return jnp.zeros_like(x).at[order // 2].add(hidden * gates.reshape(-1, 1)[order])

    x = d.array((d.pick(8192, 65536), width), "data", dtype=d.real)
    return run, expert_weights(d, experts, width), x


@family("experts")
def soft_experts(d):
    experts, width = d.pick(4, 8), d.pick(512, 2048)

    def loss(weights, x):
        hidden = jax.nn.silu(jnp.einsum("td,edf->tef", x, weights[1]))
        mixed = jnp.einsum("tef,efd,te->td", hidden, weights[2], jax.nn.softmax(x @ weights[0]))
        return jnp.square(mixed - x).mean()

    x = d.array((d.pick(4096, 32768), width), "data", dtype=d.real)
    return d.training(loss, expert_weights(d, experts, width), x)


@family("other models")
def recurrent(d):
    width = d.pick(512, 2048)

    def loss(weights, xs):
        def cell(h, x):
            keep, new = jnp.split(jnp.concatenate([h, x], -1) @ weights, 2, -1)
            h = jax.nn.sigmoid(keep) * h + jnp.tanh(new)
            return h, h

        return jnp.square(lax.scan(cell, jnp.zeros_like(xs[0]), xs)[1]).mean()

    xs = d.array((d.pick(64, 512), 256, width), None, "data", dtype=d.real)
    return d.training(loss, d.array((2 * width, 2 * width), None, "model"), xs)


@family("other models")
def graph_network(d):
    nodes, width = d.pick(2**15, 2**18), d.pick(64, 256)

    def loss(weights, x, senders, receivers):
        messages = jax.nn.relu(jnp.concatenate([x[senders], x[receivers]], -1) @ weights[0])
        return jnp.square(jax.ops.segment_sum(messages, receivers, nodes) @ weights[1]).mean()

    edges = d.array((d.pick(4, 16) * nodes,), "data", dtype=jnp.int32)
    weights = d.array((2 * width, width)), d.array((width, width))
    return d.training(loss, weights, d.array((nodes, width), dtype=d.real), edges, edges)


@family("other models")
def recommender(d):
    def loss(weights, ids):
        table, top = weights
        features = table[ids]
        pairs = jnp.einsum("bfd,bgd->bfg", features, features).reshape(len(ids), -1)
        return jax.nn.softplus(pairs @ top).mean()

    weights = d.array((d.pick(2**18, 2**22), 128), "model"), d.array((32 * 32, 256))
    return d.training(loss, weights, d.array((d.pick(8192, 65536), 32), "data", dtype=jnp.int32))


def laplacian(u):
    return sum(jnp.roll(u, s, a) for s in (-1, 1) for a in range(u.ndim)) - 2 * u.ndim * u


@family("science")
def spectral_flow(d):
    n = d.pick(512, 2048)

    def run(vorticity, k):
        def step(w, _):
            u, slope = jnp.fft.ifft2(1j * k * w).real, jnp.fft.ifft2(1j * k.T * w).real
            return (w - 0.01 * jnp.fft.fft2(u * slope)) * jnp.exp(-k * k), None

        return jnp.fft.ifft2(lax.scan(step, jnp.fft.fft2(vorticity), length=50)[0]).real

    return run, d.array((d.pick(8, 16), n, n), "data"), d.array((n, n))


@family("science")
def split_step(d):
    n, steps = d.pick(64, 128, 256), d.pick(4, 20)

    def overlap(potential, psi):
        def step(psi, _):
            psi = psi * jnp.exp(-1j * (potential + jnp.abs(psi) ** 2))
            return jnp.fft.ifftn(0.5j * jnp.fft.fftn(psi)), None

        return jnp.abs(lax.scan(step, psi, length=steps)[0]).sum()

    function = d.pick(overlap, jax.grad(overlap))
    return function, d.array((n,) * 3, "data"), d.array((n,) * 3, "data", dtype=jnp.complex64)


@family("science")
def fourier_operator(d):
    n, channels = d.pick(128, 256), d.pick(16, 64)

    def loss(weights, x):
        modes = jnp.fft.rfft2(x)[..., :16, :16]
        mixed = jnp.einsum("bixy,ioxy->boxy", modes, weights.astype(jnp.complex64))
        return jnp.square(jax.nn.gelu(x + jnp.fft.irfft2(mixed, (n, n)))).mean()

    x = d.array((d.pick(16, 64), channels, n, n), "data")
    return jax.value_and_grad(loss, (0, 1)), d.array((channels, channels, 16, 16)), x


@family("science")
def wave_inversion(d):
    n, steps, keep = d.pick(512, 2048), d.pick(20, 200), d.pick(lambda f: f, jax.checkpoint)

    def misfit(speed, u):
        def step(state, _):
            now, before = state
            return (2 * now - before + speed**2 * laplacian(now), now), now[0]

        return jnp.square(lax.scan(keep(step), (u, u), length=steps)[1]).sum()

    return jax.grad(misfit), d.array((n, n), "data", "model"), d.array((n, n), "data", "model")


@family("science")
def poisson(d):
    solver = d.pick(jax.scipy.sparse.linalg.cg, jax.scipy.sparse.linalg.bicgstab)
    b = d.array(d.pick((4096, 4096), (256, 256, 256)), "data")
    return lambda b: solver(lambda u: -laplacian(u), b, maxiter=100)[0], b


@family("science")
def gaussian_process(d):
    n = d.pick(2048, 8192)

    def evidence(scale, x, y):
        kernel = jnp.exp(-jnp.square((x[:, None] - x) / scale).sum(-1)) + jnp.eye(n)
        factor = jnp.linalg.cholesky(kernel)
        return y @ jax.scipy.linalg.cho_solve((factor, True), y) + jnp.log(jnp.diag(factor)).sum()

    features = d.pick(3, 16)
    function = d.pick(evidence, jax.grad(evidence))
    return function, d.array((features,)), d.array((n, features)), d.array((n,))


@family("science")
def newton(d):
    n = d.pick(128, 512)

    def solve(a, x):
        def residual(x):
            return jnp.tanh(a @ x) - x

        def step(_, x):
            return x - jnp.linalg.solve(jax.jacfwd(residual)(x), residual(x))

        return lax.fori_loop(0, 10, step, x)

    batch = d.pick(64, 256)
    return jax.vmap(solve), d.array((batch, n, n), "data"), d.array((batch, n), "data")


@family("science")
def principal_components(d):
    def whiten(x):
        x -= x.mean(0)
        values, vectors = jnp.linalg.eigh(x.T @ x)
        return x @ (vectors * lax.rsqrt(values))

    return whiten, d.array((d.pick(8192, 65536), d.pick(1024, 4096)), "data")


@family("science")
def particles(d):
    def energy(x):
        squares = jnp.square(x[:, None] - x).sum(-1) + 0.1
        return (squares**-6 - squares**-3).sum()

    def run(x, v):
        def step(state, _):
            v = state[1] - 0.01 * jax.grad(energy)(state[0])
            return (state[0] + 0.01 * v, v), state[0]

        return lax.scan(step, (x, v), length=steps)

    steps, x = d.pick(10, 1000), d.array((d.pick(2048, 16384), 3), "data")
    return run, x, x


@family("science")
def circuit(d):
    qubits = d.pick(22, 26)

    def expectation(gates, state):
        for number, gate in enumerate(gates):
            parts = state.reshape(2 ** (4 + 3 * number), 4, -1)
            state = jnp.einsum("ab,ibj->iaj", gate, parts).reshape(-1)
        return (jnp.abs(state) ** 2 * jnp.cos(jnp.arange(2**qubits))).sum()

    gates = [d.array((4, 4), dtype=jnp.complex64)] * d.pick(2, 4)
    state = d.array((2**qubits,), "data", dtype=jnp.complex64)
    return d.pick(expectation, jax.grad(expectation)), gates, state


@family("science")
def monte_carlo(d):
    shape = d.pick(2**16, 2**20), d.pick(64, 256)

    def price(key, volatility):
        noise = d.by_batch(jax.random.normal(jax.random.wrap_key_data(key), shape))
        paths = jnp.exp(jnp.cumsum(volatility * noise, 1))
        return jnp.maximum(paths.mean(1) - 1, 0).mean(), paths.max(0)

    return price, d.array((2,), dtype=jnp.uint32), d.array(())


@family("science")
def runge_kutta(d):
    def run(u):
        def slope(u):
            return laplacian(u) + u * (1 - u)

        def step(state):
            time, u = state
            a = slope(u)
            b = slope(u + 0.05 * a)
            c = slope(u + 0.1 * (2 * b - a))
            return time + 1 / (1 + jnp.abs(c - a).max()), u + (a + 4 * b + c) / 60

        return lax.while_loop(lambda state: state[0] < 10, step, (0.0, u))

    u = d.array(d.pick((2048, 2048), (8192, 8192)), "data")
    return jax.jit(run, donate_argnums=d.pick((), 0)), u


@family("science")
def clustering(d):
    def run(x, centres):
        def step(_, centres):
            nearest = (jnp.square(centres).sum(1) - 2 * x @ centres.T).argmin(1)
            sums = jax.ops.segment_sum(x, nearest, len(centres))
            return sums / jnp.bincount(nearest, length=len(centres))[:, None]

        return lax.fori_loop(0, 20, step, centres)

    width = d.pick(32, 256)
    return run, d.array((d.pick(2**16, 2**20), width), "data"), d.array((d.pick(64, 1024), width))
