"""Machine-learning programs that judge the memory estimate.

They were written by a language model that had not seen the estimate's rules.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from programs import family

HEAD = 64
VOCABULARY = 32000


def column_parallel(d, *shape):
    return d.array(shape, *[None] * (len(shape) - 2), d.fsdp, "model")


def row_parallel(d, *shape):
    return d.array(shape, *[None] * (len(shape) - 2), "model", d.fsdp)


def filters(d, *shape):
    """Sharded by output channel, where there are enough of them."""
    return d.array(shape, *[None] * (len(shape) - 1), "model" if shape[-1] >= 128 else None)


def features(d, *shape):
    return d.array(shape, "data", dtype=d.real)


def integers(d, *shape):
    return d.array(shape, "data", dtype=jnp.int32)


def seed(d):
    return d.array((2,), dtype=jnp.uint32)


def frozen(d, weights):
    return jax.tree.map(lambda w: d.array(w.shape, *w.sharding.spec, dtype=d.real), weights)


def cast(d, weights):
    return jax.tree.map(lambda w: w.astype(d.real), weights)


def rms_norm(x):
    square = jnp.mean(jnp.square(x.astype(jnp.float32)), -1, keepdims=True)
    return (x * lax.rsqrt(square + 1e-6)).astype(x.dtype)


def layer_norm(x):
    return jax.nn.standardize(x.astype(jnp.float32)).astype(x.dtype)


def batch_norm(x):
    return jax.nn.standardize(x.astype(jnp.float32), tuple(range(x.ndim - 1))).astype(x.dtype)


def group_norm(x):
    groups = x.reshape(len(x), -1, 8, x.shape[-1] // 8)
    return jax.nn.standardize(groups, (1, 3)).reshape(x.shape)


def unit_length(x):
    return x / (jnp.linalg.norm(x, axis=-1, keepdims=True) + 1e-6)


def dropout(key, x, rate=0.1):
    return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)


def log_likelihood(logits, labels):
    log_probabilities = jax.nn.log_softmax(logits.astype(jnp.float32))
    return jnp.take_along_axis(log_probabilities, labels[..., None], -1)[..., 0]


def mean_square(x):
    return jnp.mean(jnp.square(x.astype(jnp.float32)))


def split_heads(x):
    return x.reshape(*x.shape[:-1], -1, HEAD)


def merge_heads(x):
    return x.reshape(*x.shape[:-2], -1)


def project_heads(x, w):
    return [split_heads(x @ w[name]) for name in "qkv"]


def causal_bias(length):
    return jnp.where(jnp.tri(length, dtype=bool), 0.0, -1e9)


def attention(q, k, v, bias=0.0):
    scores = jnp.einsum("...qhd,...khd->...hqk", q, k).astype(jnp.float32) * HEAD**-0.5
    return jnp.einsum("...hqk,...khd->...qhd", jax.nn.softmax(scores + bias).astype(v.dtype), v)


def cross_attention(x, memory, w):
    k, v = split_heads(memory @ w["k"]), split_heads(memory @ w["v"])
    return merge_heads(attention(split_heads(layer_norm(x) @ w["q"]), k, v)) @ w["out"]


def rotary(x):
    angles = jnp.arange(x.shape[1])[:, None, None] * 1e4 ** -jnp.linspace(0, 1, HEAD // 2)
    cos, sin, (a, b) = jnp.cos(angles), jnp.sin(angles), jnp.split(x, 2, -1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1).astype(x.dtype)


def attention_weights(d, width, *layers):
    projections = dict.fromkeys("qkv", column_parallel(d, *layers, width, width))
    return projections | {"out": row_parallel(d, *layers, width, width)}


def mlp_weights(d, width, *layers):
    up = column_parallel(d, *layers, width, 4 * width)
    return {"up": up, "down": row_parallel(d, *layers, 4 * width, width)}


def block_weights(d, width, *layers):
    return attention_weights(d, width, *layers) | mlp_weights(d, width, *layers)


def language_weights(d, width, layers):
    return {"embed": row_parallel(d, VOCABULARY, width), "blocks": block_weights(d, width, layers)}


def mlp(x, w):
    return jax.nn.gelu(x @ w["up"]) @ w["down"]


def block(x, w, mix=attention):
    x += merge_heads(mix(*project_heads(layer_norm(x), w))) @ w["out"]
    return x + mlp(layer_norm(x), w)


def stack(layer, x, weights):
    return lax.scan(lambda x, w: (layer(x, w), None), x, weights)[0]


def causal_stack(x, weights, bias=0.0):
    mix = functools.partial(attention, bias=causal_bias(x.shape[1]) + bias)
    return rms_norm(stack(jax.checkpoint(lambda x, w: block(x, w, mix)), x, weights))


def language_logits(w, tokens, bias=0.0):
    return causal_stack(w["embed"][tokens], w["blocks"], bias) @ w["embed"].T


def patchify(images, size):
    batch, height, width, channels = images.shape
    grid = images.reshape(batch, height // size, size, width // size, size, channels)
    return grid.swapaxes(2, 3).reshape(batch, -1, size * size * channels)


def layout(x):
    space = "DHW"[5 - x.ndim :]
    return f"N{space}C", f"{space}IO", f"N{space}C"


def conv(x, kernel, stride=1, dilation=1, groups=1, padding="SAME"):
    strides, dilations = (stride,) * (x.ndim - 2), (dilation,) * (x.ndim - 2)
    return lax.conv_general_dilated(x, kernel, strides, padding, None, dilations, layout(x), groups)


def conv_up(x, kernel, stride=2):
    return lax.conv_transpose(x, kernel, (stride,) * (x.ndim - 2), "SAME", None, layout(x))


def max_pool(x, size=2, stride=2):
    window, strides = ((1, *[n] * (x.ndim - 2), 1) for n in (size, stride))
    return lax.reduce_window(x, -jnp.inf, lax.max, window, strides, "SAME")


def expert_weights(d, experts, width, hidden):
    return {
        "router": d.array((width, experts)),
        "up": d.array((experts, width, hidden), "model", d.fsdp),
        "down": d.array((experts, hidden, width), "model", None, d.fsdp),
    }


def run_with_capacity(x, choice, experts, capacity, run):
    """Tokens that overflow their expert's buffer are dropped."""
    chosen = jax.nn.one_hot(choice, experts, dtype=jnp.int32)
    slot = jnp.sum(jnp.cumsum(chosen, 0) * chosen, -1) - 1
    buffers = jnp.zeros((experts, capacity, x.shape[-1]), x.dtype)
    outputs = run(buffers.at[choice, slot].set(x, mode="drop"))
    return outputs.at[choice, slot].get(mode="fill", fill_value=0)


@family("transformers")
def grouped_query_pretraining(d):
    width, layers = d.pick(1024, 2048), d.pick(4, 8, 12)
    weights = language_weights(d, width, layers)
    weights["blocks"] |= dict.fromkeys("kv", column_parallel(d, layers, width, width // 4))
    weights["blocks"]["gate"] = weights["blocks"]["up"]

    def layer(x, w):
        q, k, v = project_heads(rms_norm(x), w)
        mixed = jax.nn.dot_product_attention(rotary(q), rotary(k), v, is_causal=True)
        x = d.by_batch(x + merge_heads(mixed) @ w["out"])
        return x + (jax.nn.silu(rms_norm(x) @ w["gate"]) * (rms_norm(x) @ w["up"])) @ w["down"]

    def loss(w, tokens, labels):
        policy = jax.checkpoint_policies.dots_with_no_batch_dims_saveable
        x = stack(jax.checkpoint(layer, policy=policy), w["embed"][tokens], w["blocks"])
        logits = (rms_norm(x) @ w["embed"].T).astype(jnp.float32)
        z_loss = mean_square(jax.nn.logsumexp(logits, -1))
        return 1e-4 * z_loss - log_likelihood(logits, labels).mean()

    return d.training(loss, weights, *[integers(d, 8, d.pick(1024, 2048))] * 2)


@family("transformers")
def masked_language_model(d):
    width, batch = d.pick(768, 1024), d.pick(32, 64)
    weights = row_parallel(d, VOCABULARY, width), [block_weights(d, width)] * 2

    def loss(w, tokens, positions, labels, key):
        embed, layers = w
        x, padding = embed[tokens], jnp.where(tokens > 0, 0.0, -1e9)[:, None, None]
        for layer, keys in zip(layers, jax.random.split(key, (2, 2))):
            mixed = merge_heads(attention(*project_heads(x, layer), padding))
            x = layer_norm(x + dropout(keys[0], mixed @ layer["out"]))
            x = layer_norm(x + dropout(keys[1], mlp(x, layer)))
        masked = jnp.take_along_axis(x, positions[..., None], 1)
        return -log_likelihood(masked @ embed.T, labels).mean()

    masked = integers(d, batch, 80)
    return d.training(loss, weights, integers(d, batch, 512), masked, masked, seed(d))


@family("transformers")
def translation_with_relative_bias(d):
    width, batch, length = d.pick(512, 1024), d.pick(32, 64), d.pick(256, 512)
    weights = dict.fromkeys(("encoder", "decoder"), block_weights(d, width))
    weights |= {"cross": attention_weights(d, width), "bias": d.array((width // HEAD, 65))}
    weights["embed"] = row_parallel(d, VOCABULARY, width)

    def loss(w, source, target):
        offsets = jnp.arange(length)[:, None] - jnp.arange(length)
        relative = functools.partial(attention, bias=w["bias"][:, jnp.clip(offsets, -32, 32) + 32])
        memory = block(w["embed"][source], w["encoder"], relative)
        causal = functools.partial(attention, bias=causal_bias(target.shape[1] - 1))
        x = block(w["embed"][target[:, :-1]], w["decoder"], causal)
        x += cross_attention(x, memory, w["cross"])
        smoothed = 0.9 * jax.nn.one_hot(target[:, 1:], VOCABULARY) + 0.1 / VOCABULARY
        return -jnp.sum(smoothed * jax.nn.log_softmax(rms_norm(x) @ w["embed"].T), -1).mean()

    return d.training(loss, weights, integers(d, batch, length), integers(d, batch, 129))


@family("transformers")
def vision_transformer_with_mixup(d):
    width, batch = d.pick(768, 1024), d.pick(64, 128)
    weights = {"patch": filters(d, 16, 16, 3, width), "position": d.array((197, width))}
    weights |= {"blocks": block_weights(d, width, d.pick(4, 6)), "head": filters(d, width, 1000)}
    weights["class"] = d.array((1, 1, width))

    def loss(w, images, labels):
        mixed = 0.8 * images + 0.2 * images[::-1]
        x = conv(mixed, w["patch"], 16).reshape(batch, 196, width)
        x = jnp.concatenate([jnp.tile(w["class"], (batch, 1, 1)), x], 1) + w["position"]
        logits = layer_norm(stack(block, x, w["blocks"])[:, 0]) @ w["head"]
        first, second = log_likelihood(logits, labels), log_likelihood(logits, labels[::-1])
        return -jnp.mean(0.8 * first + 0.2 * second)

    return d.training(loss, weights, features(d, batch, 224, 224, 3), integers(d, batch))


@family("transformers")
def shifted_window_transformer(d):
    width, batch, side = d.pick(256, 512), d.pick(16, 32, 64), 56
    weights = filters(d, 48, width), [block_weights(d, width)] * 2, filters(d, width, 1000)

    def loss(w, images, labels):
        embed, layers, head = w
        x = (patchify(images, 4) @ embed).reshape(batch, side, side, width)
        for shift, layer in zip((0, 3), layers):
            windows = patchify(jnp.roll(x, (-shift, -shift), (1, 2)), 7).reshape(-1, 49, width)
            grid = block(windows, layer).reshape(batch, 8, 8, 7, 7, width).swapaxes(2, 3)
            x = jnp.roll(grid.reshape(x.shape), (shift, shift), (1, 2))
        return -log_likelihood(x.mean((1, 2)) @ head, labels).mean()

    return d.training(loss, weights, features(d, batch, 224, 224, 3), integers(d, batch))


@family("transformers")
def masked_autoencoder(d):
    width, batch = d.pick(768, 1024), d.pick(128, 256, 512)
    weights = {"patch": filters(d, 768, width), "encoder": block_weights(d, width, 4)}
    weights |= {"narrow": filters(d, width, 512), "decoder": block_weights(d, 512)}
    weights |= {"mask": d.array((1, 1, 512)), "pixels": filters(d, 512, 768)}

    def loss(w, images, key):
        patches = patchify(images, 16)
        order = jnp.argsort(jax.random.uniform(key, (batch, 196, 1)), 1)
        restore = jnp.argsort(order, 1)
        visible = jnp.take_along_axis(patches, order[:, :49], 1) @ w["patch"]
        encoded = stack(block, visible, w["encoder"]) @ w["narrow"]
        x = jnp.concatenate([encoded, jnp.tile(w["mask"], (batch, 147, 1))], 1)
        decoded = block(jnp.take_along_axis(x, restore, 1), w["decoder"]) @ w["pixels"]
        return mean_square((decoded - layer_norm(patches)) * (restore >= 49))

    return d.training(loss, weights, features(d, batch, 224, 224, 3), seed(d))


@family("transformers")
def image_text_contrastive(d):
    width, batch = d.pick(512, 768), d.pick(512, 1024, 2048)
    weights = language_weights(d, width, 4) | {"temperature": d.array(())}
    weights |= {"patch": filters(d, 3072, width), "vision": block_weights(d, width, 4)}

    def loss(w, images, captions):
        seen = stack(jax.checkpoint(block), patchify(images, 32) @ w["patch"], w["vision"])
        read = causal_stack(w["embed"][captions], w["blocks"])
        last = read[jnp.arange(batch), captions.argmax(-1)]
        logits = unit_length(seen.mean(1)) @ unit_length(last).T * jnp.exp(w["temperature"])
        pairs = jnp.arange(batch)
        return -jnp.mean(log_likelihood(logits, pairs) + log_likelihood(logits.T, pairs))

    return d.training(loss, weights, features(d, batch, 224, 224, 3), integers(d, batch, 77))


@family("transformers")
def speech_encoder_inference(d):
    width, batch = d.pick(512, 768, 1280), d.pick(16, 32)
    weights = {"first": filters(d, 3, 80, width), "second": filters(d, 3, width, width)}
    weights |= {"blocks": block_weights(d, width, d.pick(6, 12)), "mel": d.array((201, 80))}

    def encode(w, audio):
        frames = audio[:, 160 * jnp.arange(3000)[:, None] + jnp.arange(400)]
        power = jnp.abs(jnp.fft.rfft(frames * jnp.hanning(400))) ** 2
        mel = jnp.log10(jnp.maximum(power @ w["mel"], 1e-10)).astype(d.real)
        x = jax.nn.gelu(conv(jax.nn.gelu(conv(mel, w["first"])), w["second"], 2))
        return layer_norm(stack(block, x, w["blocks"]))

    return encode, frozen(d, weights), d.array((batch, 480240), "data")


@family("transformers")
def conformer_with_ctc(d):
    width, batch, frames = d.pick(256, 512), d.pick(32, 64), d.pick(512, 768)
    weights = block_weights(d, width) | {"glu": filters(d, width, 2 * width)}
    weights |= {"depthwise": d.array((31, 1, width)), "head": filters(d, width, 1024)}

    def advance(alpha, emitted):
        moves = [jnp.pad(alpha, ((0, 0), (n, 0)), constant_values=-1e9)[:, :201] for n in range(3)]
        moves[2] = jnp.where(jnp.arange(201) % 2, moves[2], -1e9)
        return jax.nn.logsumexp(jnp.stack(moves), 0) + emitted, None

    def loss(w, x, labels):
        x += jax.nn.silu(batch_norm(conv(jax.nn.glu(x @ w["glu"]), w["depthwise"], groups=width)))
        scores = jax.nn.log_softmax((block(x, w) @ w["head"]).astype(jnp.float32))
        with_blanks = jnp.zeros((batch, 1, 201), int).at[:, 0, 1::2].set(labels)
        emitted = jnp.take_along_axis(scores, with_blanks, 2).swapaxes(0, 1)
        alpha, _ = lax.scan(advance, jnp.full((batch, 201), -1e9).at[:, 0].set(0), emitted)
        return -jnp.logaddexp(alpha[:, -1], alpha[:, -2]).mean()

    return d.training(loss, weights, features(d, batch, frames, width), integers(d, batch, 100))


@family("transformers")
def direct_preference_optimization(d):
    weights = language_weights(d, d.pick(1024, 2048), d.pick(4, 8))
    tokens = integers(d, d.pick(8, 16), d.pick(512, 1024))

    def score(w, tokens):
        each = log_likelihood(language_logits(w, tokens)[:, :-1], tokens[:, 1:])
        return jnp.sum(each * (tokens[:, 1:] > 0), -1)

    def loss(w, reference, chosen, rejected):
        both = jnp.concatenate([chosen, rejected])
        preferred, other = jnp.split(score(w, both) - score(reference, both), 2)
        return -jax.nn.log_sigmoid(0.1 * (preferred - other)).mean()

    return d.training(loss, weights, frozen(d, weights), tokens, tokens)


@family("transformers")
def distillation(d):
    student = language_weights(d, d.pick(512, 768), 4)
    teacher = frozen(d, language_weights(d, d.pick(1536, 2048), 12))

    def loss(w, teacher, tokens):
        target = jax.nn.log_softmax(language_logits(teacher, tokens).astype(jnp.float32) / 2)
        logits = language_logits(w, tokens).astype(jnp.float32)
        divergence = jnp.sum(jnp.exp(target) * (target - jax.nn.log_softmax(logits / 2)), -1)
        return 4 * divergence.mean() - log_likelihood(logits, jnp.roll(tokens, -1, 1)).mean()

    return d.training(loss, student, teacher, integers(d, d.pick(16, 32), 512))


def online_softmax_start(q):
    total = jnp.zeros_like(q[..., 0], jnp.float32)
    return jnp.zeros_like(q, jnp.float32), total - 1e9, total


def online_softmax_step(state, q, k, v):
    mixed, peak, total = state
    scores = jnp.einsum("bqhd,bkhd->bqhk", q, k, preferred_element_type=jnp.float32) * HEAD**-0.5
    new_peak = jnp.maximum(peak, scores.max(-1))
    shares, decay = jnp.exp(scores - new_peak[..., None]), jnp.exp(peak - new_peak)
    mixed = mixed * decay[..., None] + jnp.einsum("bqhk,bkhd->bqhd", shares.astype(v.dtype), v)
    return mixed, new_peak, total * decay + shares.sum(-1)


@family("transformers")
def blockwise_attention_training(d):
    width, length, chunk = d.pick(512, 1024), d.pick(4096, 8192), d.pick(256, 512)

    def blockwise(q, k, v):
        chunks = [x.reshape(len(x), -1, chunk, *x.shape[2:]).swapaxes(0, 1) for x in (k, v)]
        step = jax.checkpoint(lambda state, kv: online_softmax_step(state, q, *kv))
        mixed, _, total = stack(step, online_softmax_start(q), chunks)
        return (mixed / total[..., None]).astype(q.dtype)

    def loss(w, x, target):
        return mean_square(block(x, w, blockwise) - target)

    return d.training(loss, block_weights(d, width), *[features(d, 8, length, width)] * 2)


@family("transformers")
def ring_attention_inference(d):
    width, length, devices = d.pick(512, 1024), d.pick(4096, 6144), d.mesh.shape["model"]
    by_sequence, ring = jax.P("data", "model"), [(i, (i + 1) % devices) for i in range(devices)]

    @functools.partial(jax.shard_map, mesh=d.mesh, in_specs=by_sequence, out_specs=by_sequence)
    def ring_attention(q, k, v):
        def rotate(_, carry):
            state, kv = carry
            return online_softmax_step(state, q, *kv), lax.ppermute(kv, "model", ring)

        (mixed, _, total), _ = lax.fori_loop(0, devices, rotate, (online_softmax_start(q), (k, v)))
        return (mixed / total[..., None]).astype(q.dtype)

    def encode(weights, x):
        return stack(functools.partial(block, mix=ring_attention), x, weights)

    x = d.array((8, length, width), *by_sequence, dtype=d.real)
    return encode, frozen(d, block_weights(d, width, 4)), x


@family("transformers")
def sliding_window_with_lion(d):
    width, length, window = d.pick(512, 1024), d.pick(4096, 8192), d.pick(128, 256)
    weights = [block_weights(d, width)] * 2

    def local(q, k, v):
        q, k, v = (x.reshape(len(x), -1, window, *x.shape[2:]) for x in (q, k, v))
        before = [jnp.zeros_like(x).at[:, 1:].set(x[:, :-1]) for x in (k, v)]
        k, v = (jnp.concatenate(pair, 2) for pair in zip(before, (k, v)))
        bias = causal_bias(2 * window)[window:]
        return attention(q, k, v, bias).reshape(len(q), length, -1, HEAD)

    def loss(w, x):
        y = functools.reduce(functools.partial(block, mix=local), cast(d, w), x)
        return mean_square(y[:, :-1] - x[:, 1:])

    def step(w, momentum, x):
        grads = jax.grad(loss)(w, x)
        w = jax.tree.map(lambda w, m, g: w - 1e-4 * jnp.sign(0.9 * m + 0.1 * g), w, momentum, grads)
        return w, jax.tree.map(lambda m, g: 0.99 * m + 0.01 * g, momentum, grads)

    return jax.jit(step, donate_argnums=(0, 1)), weights, weights, features(d, 8, length, width)


@family("transformers")
def random_feature_attention(d):
    width, batch, length = d.pick(512, 768), d.pick(8, 16), d.pick(4096, 8192)
    weights = filters(d, 256, width), [block_weights(d, width)] * 2, d.array((width, 10))

    def loss(w, projection, tokens, labels):
        def linear(q, k, v):
            q, k = (jnp.exp(x @ projection - jnp.sum(x * x, -1, keepdims=True) / 2) for x in (q, k))
            mixed = jnp.einsum("blhf,bhfd->blhd", q, jnp.einsum("blhf,blhd->bhfd", k, v))
            return mixed / jnp.einsum("blhf,bhf->blh", q, k.sum(1))[..., None]

        embed, layers, head = w
        x = functools.reduce(functools.partial(block, mix=linear), layers, embed[tokens])
        return -log_likelihood(x.mean(1) @ head, labels).mean()

    projection = d.array((HEAD, d.pick(128, 256)), dtype=d.real)
    return d.training(loss, weights, projection, integers(d, batch, length), integers(d, batch))


@family("transformers")
def latent_attention_decoding(d):
    width, batch, context, rank = d.pick(2048, 4096), d.pick(64, 128), d.pick(4096, 8192), 512
    absorbed = d.array((width // HEAD, HEAD, rank), "model")
    layer = block_weights(d, width) | {"k": absorbed, "v": absorbed, "kv": d.array((width, rank))}

    def decode(layers, caches, x, position):
        updated = []
        for w, cache in zip(layers, caches):
            cache = lax.dynamic_update_index_in_dim(cache, rms_norm(x @ w["kv"]), position, 1)
            q = jnp.einsum("bhd,hdr->bhr", split_heads(rms_norm(x) @ w["q"]), w["k"])
            scores = jnp.einsum("bhr,btr->bht", q, cache).astype(jnp.float32)
            shares = jax.nn.softmax(scores, where=jnp.arange(context) <= position).astype(x.dtype)
            x += merge_heads(jnp.einsum("bht,btr,hdr->bhd", shares, cache, w["v"])) @ w["out"]
            x += mlp(rms_norm(x), w)
            updated.append(cache)
        return x, updated

    state = [features(d, batch, context, rank)] * 3, features(d, batch, width)
    position = d.array((), dtype=jnp.int32)
    return jax.jit(decode, donate_argnums=1), frozen(d, [layer] * 3), *state, position


@family("transformers")
def beam_search(d):
    width, batch, beams, steps = d.pick(1024, 2048), d.pick(32, 64), d.pick(4, 8), 256

    def search(embed, w, first):
        def extend(t, state):
            tokens, scores, cache = state
            x = embed[lax.dynamic_slice_in_dim(tokens, t, 1, 2)]
            q, *kv = project_heads(layer_norm(x), w)
            cache = [lax.dynamic_update_slice_in_dim(c, new, t, 2) for c, new in zip(cache, kv)]
            x += merge_heads(attention(q, *cache, -1e9 * (jnp.arange(steps) > t))) @ w["out"]
            totals = scores[..., None] + jax.nn.log_softmax((x + mlp(x, w))[:, :, 0] @ embed.T)
            scores, best = lax.top_k(totals.reshape(batch, -1), beams)
            reorder = jax.vmap(lambda rows, parents: rows[parents])
            tokens, *cache = (reorder(rows, best // VOCABULARY) for rows in (tokens, *cache))
            return tokens.at[:, :, t + 1].set(best % VOCABULARY), scores, cache

        tokens = jnp.zeros((batch, beams, steps), int).at[:, :, 0].set(first[:, None])
        cache = [d.by_batch(split_heads(jnp.zeros((batch, beams, steps, width), d.real)))] * 2
        scores = jnp.full((batch, beams), -1e9).at[:, 0].set(0)
        return lax.fori_loop(0, steps - 1, extend, (tokens, scores, cache))[:2]

    weights = frozen(d, (row_parallel(d, VOCABULARY, width), block_weights(d, width)))
    return search, *weights, integers(d, batch)


@family("transformers")
def paged_int8_cache_sampling(d):
    width, batch, pages = d.pick(1024, 2048), d.pick(64, 128), d.pick(64, 128)
    pool = d.array((2, batch * pages, 16, width), None, None, None, "model", dtype=jnp.int8)
    scales = d.array((2, batch * pages, 16, 1), dtype=d.real)

    def sample(embed, w, pool, scales, table, lengths, tokens, key):
        cache = pool[:, table].astype(d.real) * scales[:, table]
        k, v = split_heads(cache.reshape(2, batch, -1, width))
        bias = jnp.where(jnp.arange(16 * pages) < lengths[:, None, None, None], 0.0, -1e9)
        x = block(embed[tokens][:, None], w, lambda q, *_: attention(q, k, v, bias))
        logits = (x[:, 0] @ embed.T).astype(jnp.float32)
        ranked = jnp.sort(logits, descending=True)
        nucleus = jnp.sum(jnp.cumsum(jax.nn.softmax(ranked), -1) < 0.9, -1, keepdims=True)
        cutoff = jnp.take_along_axis(ranked, nucleus, -1)
        return jax.random.categorical(key, jnp.where(logits >= cutoff, logits, -jnp.inf))

    weights = frozen(d, (row_parallel(d, VOCABULARY, width), block_weights(d, width)))
    requests = integers(d, batch, pages), integers(d, batch), integers(d, batch)
    return sample, *weights, pool, scales, *requests, seed(d)


@family("transformers")
def guided_diffusion_transformer(d):
    width, batch, patches = d.pick(768, 1024), d.pick(16, 32), d.pick(256, 1024)
    blocks = block_weights(d, width, 8) | {"modulate": column_parallel(d, 8, width, 4 * width)}
    weights = {"in": filters(d, 16, width), "out": d.array((width, 16)), "blocks": blocks}

    def generate(w, condition, key):
        def denoise(x, time):
            both = jnp.concatenate([condition, 0 * condition]) + jnp.sin(time * jnp.arange(width))

            def layer(h, w):
                shift, scale, *gates = jnp.split(jax.nn.silu(both) @ w["modulate"], 4, -1)
                heads = project_heads(layer_norm(h) * (1 + scale) + shift, w)
                h += gates[0] * (merge_heads(attention(*heads)) @ w["out"])
                return h + gates[1] * mlp(layer_norm(h), w)

            h = stack(layer, jnp.concatenate([x, x]) @ w["in"], w["blocks"])
            guided, free = jnp.split(h @ w["out"], 2)
            return x - (free + 4 * (guided - free)) / 50

        noise = d.by_batch(jax.random.normal(key, (batch, patches, 16), d.real))
        return stack(denoise, noise, jnp.linspace(1, 0, 50, dtype=d.real))

    return generate, frozen(d, weights), features(d, batch, 1, width), seed(d)


@family("transformers")
def accumulated_alibi_with_adafactor(d):
    width, length = d.pick(1024, 2048), d.pick(512, 1024)
    weights = language_weights(d, width, d.pick(6, 12))
    rows = jax.tree.map(lambda w: d.array((*w.shape[:-1], 1)), weights)
    columns = jax.tree.map(lambda w: d.array((*w.shape[:-2], 1, w.shape[-1])), weights)

    def loss(w, tokens):
        slopes = 2 ** -jnp.linspace(0.5, 8, width // HEAD)[:, None, None]
        logits = language_logits(cast(d, w), tokens[:, :-1], slopes * jnp.arange(length))
        return -log_likelihood(logits, tokens[:, 1:]).mean()

    def step(w, rows, columns, microbatches):
        def accumulate(total, tokens):
            return jax.tree.map(jnp.add, total, jax.grad(loss)(w, tokens))

        def update(w, g, row, column):
            return w - 1e-3 * g * lax.rsqrt(row * column / row.mean(-2, keepdims=True) + 1e-30)

        g = stack(accumulate, jax.tree.map(jnp.zeros_like, w), microbatches)
        rows = jax.tree.map(lambda r, g: 0.8 * r + 0.2 * (g * g).mean(-1)[..., None], rows, g)
        columns = jax.tree.map(
            lambda c, g: 0.8 * c + 0.2 * (g * g).mean(-2, keepdims=True), columns, g
        )
        return jax.tree.map(update, w, g, rows, columns), rows, columns

    tokens = d.array((4, 8, length + 1), None, "data", dtype=jnp.int32)
    return jax.jit(step, donate_argnums=(0, 1, 2)), weights, rows, columns, tokens


@family("transformers")
def prompt_tuning_with_chunked_loss(d):
    width, batch, length = d.pick(2048, 3072), d.pick(8, 16), d.pick(1024, 2048)

    def loss(prompt, base, tokens, labels):
        @jax.checkpoint
        def chunk_loss(chunk):
            return -log_likelihood(chunk[0] @ base["embed"].T, chunk[1]).mean()

        x = jnp.concatenate([jnp.tile(prompt, (batch, 1, 1)), base["embed"][tokens]], 1)
        x = causal_stack(x, base["blocks"])[:, 64:]
        chunks = [y.reshape(batch, 8, -1, *y.shape[2:]).swapaxes(0, 1) for y in (x, labels)]
        return lax.map(chunk_loss, chunks).mean()

    base = frozen(d, language_weights(d, width, d.pick(8, 16)))
    return d.training(loss, d.array((64, width)), base, *[integers(d, batch, length)] * 2)


@family("transformers")
def perceiver_with_muon(d):
    width, batch, inputs = d.pick(512, 1024), d.pick(16, 32), d.pick(4096, 12544)
    weights = {"latents": d.array((256, width)), "cross": attention_weights(d, width)}
    weights |= {"embed": filters(d, 64, width), "blocks": block_weights(d, width, 6)}

    def loss(w, x, target):
        latents = jnp.broadcast_to(w["latents"], (batch, 256, width))
        latents += cross_attention(latents, layer_norm(x @ w["embed"]), w["cross"])
        return mean_square(stack(block, latents, w["blocks"]).mean(1) - target)

    def newton_schulz(_, x):
        gram = x @ x.mT
        return 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x

    def update(w, m):
        start = (m / jnp.linalg.norm(m, axis=(-2, -1), keepdims=True)).astype(jnp.bfloat16)
        return w - 0.02 * lax.fori_loop(0, 5, newton_schulz, start)

    def step(w, momentum, *batch):
        grads = jax.grad(lambda w: loss(cast(d, w), *batch))(w)
        momentum = jax.tree.map(lambda m, g: 0.95 * m + g, momentum, grads)
        return jax.tree.map(update, w, momentum), momentum

    data = features(d, batch, inputs, 64), features(d, batch, width)
    return jax.jit(step, donate_argnums=(0, 1)), weights, weights, *data


@family("convolutions")
def wavenet(d):
    channels, batch, samples = d.pick(64, 128, 256), d.pick(8, 16), d.pick(16000, 32000)
    layer = filters(d, 2, channels, 2 * channels), filters(d, channels, 2 * channels)
    weights = filters(d, 256, channels), [layer] * 3, filters(d, channels, 256)

    def loss(w, audio):
        embed, layers, head = w
        x, skips = embed[audio], 0
        for dilation, (kernel, mix) in zip((1, 2, 4), layers):
            signal, gate = jnp.split(conv(x, kernel, 1, dilation, padding=[(dilation, 0)]), 2, -1)
            residual, skip = jnp.split(jnp.tanh(signal) * jax.nn.sigmoid(gate) @ mix, 2, -1)
            x, skips = x + residual, skips + skip
        return -log_likelihood(jax.nn.relu(skips[:, :-1]) @ head, audio[:, 1:]).mean()

    return d.training(loss, weights, integers(d, batch, samples))


@family("convolutions")
def speech_separation(d):
    basis, batch, samples = d.pick(256, 512), d.pick(16, 32), d.pick(32000, 64000)
    weights = {"encode": filters(d, 16, 1, basis), "decode": d.array((16, basis, 1))}
    weights |= {"layers": [(d.array((3, 1, basis)), filters(d, basis, basis))] * 2}
    weights["masks"] = filters(d, basis, 2 * basis)

    def loss(w, sources):
        x = encoded = jax.nn.relu(conv(sources.sum(-1, keepdims=True), w["encode"], 8))
        for dilation, (depthwise, pointwise) in zip((1, 2), w["layers"]):
            h = jax.nn.leaky_relu(conv(x, depthwise, 1, dilation, basis))
            x += jax.nn.standardize(h, (1, 2)) @ pointwise
        masks = jnp.split(jax.nn.sigmoid(x @ w["masks"]), 2, -1)
        voices = jnp.concatenate([conv_up(encoded * m, w["decode"], 8) for m in masks], -1)
        errors = [jnp.square(voices - s).sum((1, 2)) for s in (sources, sources[..., ::-1])]
        return jnp.log10(jnp.minimum(*errors)).mean()

    return d.training(loss, weights, features(d, batch, samples, 2))


@family("convolutions")
def vocoder_inference(d):
    channels, batch, frames = d.pick(256, 512), d.pick(16, 32), d.pick(400, 800)
    stages = [
        (filters(d, 16, 2 * c, c), [filters(d, size, c, c) for size in (3, 7, 11)])
        for c in (channels // 2, channels // 4)
    ]

    def synthesize(first, stages, last, mel):
        x = conv(mel, first)
        for up, kernels in stages:
            x = conv_up(jax.nn.leaky_relu(x), up, 8)
            x += sum(conv(jax.nn.leaky_relu(x), k, 1, n) for k, n in zip(kernels, (1, 3, 5))) / 3
        return jnp.tanh(conv(jax.nn.leaky_relu(x), last))[..., 0]

    weights = filters(d, 7, 80, channels), stages, d.array((7, channels // 4, 1))
    return synthesize, *frozen(d, weights), features(d, batch, frames, 80)


@family("convolutions")
def sentence_classifier(d):
    width, maps, batch = d.pick(256, 320), d.pick(256, 512), d.pick(512, 1024)
    kernels = [filters(d, size, width, maps) for size in (3, 4, 5)]
    weights = row_parallel(d, 100000, width), kernels, d.array((3 * maps, 20))

    def loss(w, words, labels, key):
        embed, kernels, head = w
        x = embed[words]
        pooled = [jax.nn.relu(conv(x, kernel, padding="VALID")).max(1) for kernel in kernels]
        return -log_likelihood(dropout(key, jnp.concatenate(pooled, -1), 0.5) @ head, labels).mean()

    return d.training(loss, weights, integers(d, batch, 400), integers(d, batch), seed(d))


@family("convolutions")
def genomic_attribution(d):
    channels, bases = d.pick(128, 256), d.pick(16384, 32768)
    tower = [filters(d, 15, 4, channels), *[filters(d, 5, channels, channels)] * 2]

    def coverage(x, tower, head):
        for kernel in tower:
            x = max_pool(jax.nn.gelu(conv(x, kernel)), 4, 4)
        return jax.nn.softplus(x @ head).sum()

    def integrated_gradients(tower, head, sequences):
        x, path = jax.nn.one_hot(sequences, 4, dtype=d.real), jnp.linspace(0, 1, 8, dtype=d.real)
        return x * jax.vmap(lambda t: jax.grad(coverage)(t * x, tower, head))(path).mean(0)

    weights = frozen(d, (tower, filters(d, channels, 512)))
    return integrated_gradients, *weights, integers(d, 8, bases)


@family("convolutions")
def convnext_with_stochastic_depth(d):
    channels, batch, layers = d.pick(96, 128, 192), d.pick(32, 64, 128), d.pick(3, 6)
    blocks = mlp_weights(d, channels, layers) | {"scale": d.array((layers, channels))}
    blocks["depthwise"] = d.array((layers, 7, 7, 1, channels))
    weights = filters(d, 4, 4, 3, channels), blocks, filters(d, channels, 1000)

    def layer(x, weights_and_key):
        w, key = weights_and_key
        h = mlp(layer_norm(conv(x, w["depthwise"], groups=channels)), w)
        return x + h * w["scale"] * jax.random.bernoulli(key, 0.9, (batch, 1, 1, 1))

    def loss(w, images, labels, key):
        stem, blocks, head = w
        x = stack(layer, layer_norm(conv(images, stem, 4)), (blocks, jax.random.split(key, layers)))
        return -log_likelihood(x.mean((1, 2)) @ head, labels).mean()

    return d.training(loss, weights, features(d, batch, 224, 224, 3), integers(d, batch), seed(d))


@family("convolutions")
def densenet(d):
    growth, batch = d.pick(32, 48), d.pick(64, 128, 256)
    last = filters(d, 3, 3, 4 * growth, growth)
    layers = [(filters(d, 1, 1, 64 + i * growth, 4 * growth), last) for i in range(3)]
    weights = filters(d, 7, 7, 3, 64), layers, filters(d, 64 + 3 * growth, 1000)

    def loss(w, images, labels):
        stem, layers, head = w
        x = max_pool(jax.nn.relu(batch_norm(conv(images, stem, 2))), 3)
        for bottleneck, kernel in layers:
            h = conv(jax.nn.relu(batch_norm(x)), bottleneck)
            x = jnp.concatenate([x, conv(jax.nn.relu(batch_norm(h)), kernel)], -1)
        return -log_likelihood(x.mean((1, 2)) @ head, labels).mean()

    return d.training(loss, weights, features(d, batch, 224, 224, 3), integers(d, batch))


@family("convolutions")
def inception_inference(d):
    c, batch = d.pick(64, 96), d.pick(128, 256)
    branches = [[(1, 1)], [(1, 1), (3, 3)], [(1, 1), (1, 7), (7, 1)], [(1, 1)]]
    module = [[filters(d, *s, c if i else 4 * c, c) for i, s in enumerate(b)] for b in branches]

    def branch(x, kernels):
        return functools.reduce(lambda x, kernel: jax.nn.relu(conv(x, kernel)), kernels, x)

    def classify(stem, modules, head, pixels):
        x = max_pool(jax.nn.relu(conv(pixels.astype(d.real) / 127.5 - 1, stem, 2)), 3)
        for module in modules:
            x = jnp.concatenate(list(map(branch, (x, x, x, max_pool(x, 3, 1)), module)), -1)
        return lax.top_k(jax.nn.softmax(x.mean((1, 2)) @ head), 5)

    weights = frozen(d, (filters(d, 3, 3, 3, 4 * c), [module] * 2, filters(d, 4 * c, 1000)))
    return classify, *weights, d.array((batch, 299, 299, 3), "data", dtype=jnp.uint8)


@family("convolutions")
def squeeze_excitation_simclr(d):
    c, batch, side = d.pick(64, 128), d.pick(128, 256), d.pick(64, 96)
    weights = {"stem": filters(d, 3, 3, 3, c), "grouped": d.array((3, 3, c // 8, 4 * c))}
    weights |= {"expand": filters(d, 1, 1, c, 4 * c), "project": filters(d, 1, 1, 4 * c, c)}
    weights |= {"squeeze": d.array((4 * c, 16)), "excite": d.array((16, 4 * c))}

    def loss(w, first, second):
        x = jax.nn.silu(batch_norm(conv(jnp.concatenate([first, second]), w["stem"], 2)))
        h = jax.nn.silu(batch_norm(conv(x, w["expand"])))
        h = jax.nn.silu(batch_norm(conv(h, w["grouped"], groups=32)))
        h *= jax.nn.sigmoid(jax.nn.silu(h.mean((1, 2), keepdims=True) @ w["squeeze"]) @ w["excite"])
        z = unit_length((x + conv(h, w["project"])).mean((1, 2)))
        logits = z @ z.T / 0.1 - 1e9 * jnp.eye(2 * batch)
        return -log_likelihood(logits, jnp.roll(jnp.arange(2 * batch), batch)).mean()

    return d.training(loss, weights, *[features(d, batch, side, side, 3)] * 2)


@family("convolutions")
def critic_with_gradient_penalty(d):
    c, batch, side = d.pick(64, 128), d.pick(64, 128), d.pick(128, 256)
    weights = [filters(d, 4, 4, a, b) for a, b in ((3, c), (c, 2 * c), (2 * c, 1))]

    def critic(x, w):
        for kernel in w[:-1]:
            x = jax.nn.leaky_relu(conv(x, kernel, 2), 0.2)
        return conv(x, w[-1]).mean((1, 2, 3)).sum()

    def loss(w, real, fake, key):
        share = jax.random.uniform(key, (batch, 1, 1, 1), d.real)
        slope = jax.grad(critic)(share * real + (1 - share) * fake, w)
        penalty = mean_square(jnp.linalg.norm(slope.reshape(batch, -1), axis=1) - 1)
        return (critic(fake, w) - critic(real, w)) / batch + 10 * penalty

    return d.training(loss, weights, *[features(d, batch, side, side, 3)] * 2, seed(d))


@family("convolutions")
def vector_quantized_autoencoder(d):
    c, batch, codes = d.pick(128, 256), d.pick(32, 64), d.pick(1024, 8192)
    encoder = filters(d, 4, 4, 3, c), filters(d, 4, 4, c, 64)
    decoder = filters(d, 4, 4, 64, c), filters(d, 4, 4, c, 3)

    def loss(w, images):
        encoder, book, decoder = w
        z = conv(jax.nn.silu(group_norm(conv(images, encoder[0], 2))), encoder[1], 2)
        nearest = book[jnp.argmin(jnp.sum(book * book, -1) - 2 * z @ book.T, -1)]
        x = conv_up(z + lax.stop_gradient(nearest - z), decoder[0])
        error = mean_square(conv_up(jax.nn.silu(group_norm(x)), decoder[1]) - images)
        commitment = mean_square(z - lax.stop_gradient(nearest))
        return error + mean_square(nearest - lax.stop_gradient(z)) + 0.25 * commitment

    weights = encoder, d.array((codes, 64)), decoder
    return d.training(loss, weights, features(d, batch, 256, 256, 3))


@family("convolutions")
def feature_pyramid_with_focal_loss(d):
    c, batch, side = d.pick(128, 256), d.pick(8, 16, 32), d.pick(64, 96)
    weights = [filters(d, 1, 1, 256 << i, c) for i in range(3)], filters(d, 3, 3, c, 9 * 80)
    maps = [features(d, batch, side >> i, side >> i, 256 << i) for i in range(3)]

    def loss(w, maps, labels):
        laterals, head = w
        levels = [conv(x, kernel) for x, kernel in zip(maps, laterals)]
        for i in (1, 0):
            levels[i] += levels[i + 1].repeat(2, 1).repeat(2, 2)
        logits = jnp.concatenate([conv(x, head).reshape(batch, -1, 80) for x in levels], 1)
        signed = jnp.where(jax.nn.one_hot(labels, 80, dtype=bool), logits, -logits)
        focal = jax.nn.sigmoid(-signed) ** 2 * jax.nn.softplus(-signed.astype(jnp.float32))
        return focal.sum() / jnp.sum(labels >= 0)

    return d.training(loss, weights, maps, integers(d, batch, 9 * side * side * 21 // 16))


@family("convolutions")
def super_resolution_inference(d):
    c, height, width = d.pick(64, 128), *d.pick((270, 480), (360, 640))
    body = (filters(d, d.pick(8, 16), 3, 3, c, c),) * 2

    def upscale(first, body, widen, last, frames):
        x = conv(frames, first)
        x += stack(lambda x, w: x + 0.1 * conv(jax.nn.relu(conv(x, w[0])), w[1]), x, body)
        x = conv(x, widen).reshape(8, height, width, 2, 2, c).swapaxes(2, 3)
        detail = conv(x.reshape(8, 2 * height, 2 * width, c), last)
        image = detail + jax.image.resize(frames, detail.shape, "cubic")
        return jnp.clip(255 * image, 0, 255).astype(jnp.uint8)

    weights = filters(d, 3, 3, 3, c), body, filters(d, 3, 3, c, 4 * c), filters(d, 3, 3, c, 3)
    return upscale, *frozen(d, weights), features(d, 8, height, width, 3)


@family("convolutions")
def atrous_segmentation(d):
    c, batch, classes = d.pick(512, 1024), d.pick(8, 16), d.pick(21, 150)
    weights = [filters(d, 3, 3, c, 256)] * 3, filters(d, c, 256), d.array((1, 1, 1024, classes))

    def loss(w, x, labels):
        kernels, pool, head = w
        scales = [conv(x, kernel, 1, rate) for kernel, rate in zip(kernels, (6, 12, 18))]
        context = jnp.broadcast_to(x.mean((1, 2), keepdims=True) @ pool, scales[0].shape)
        coarse = conv(jax.nn.relu(batch_norm(jnp.concatenate([*scales, context], -1))), head)
        logits = jax.image.resize(coarse, (*labels.shape, classes), "bilinear")
        return -jnp.mean(log_likelihood(logits, labels), where=labels != 255)

    return d.training(loss, weights, features(d, batch, 64, 64, c), integers(d, batch, 512, 512))


@family("convolutions")
def style_transfer(d):
    side, sizes = d.pick(512, 768), ((64, 3), (128, 64), (256, 128))

    def loss(images, kernels, grams, content):
        x, style = images, 0
        for kernel, gram in zip(kernels, grams):
            x = jax.nn.relu(lax.conv(x, kernel, (1, 1), "SAME"))
            style += mean_square(jnp.einsum("nchw,nkhw->nck", x, x) / x[0].size - gram)
            x = lax.reduce_window(x, 0.0, lax.add, (1, 1, 2, 2), (1, 1, 2, 2), "VALID") / 4
        variation = sum(jnp.abs(jnp.diff(images, axis=axis)).mean() for axis in (2, 3))
        return 1e3 * style + mean_square(x - content) + 0.1 * variation

    kernels = frozen(d, [d.array((*size, 3, 3)) for size in sizes])
    targets = [d.array((c, c)) for c, _ in sizes], features(d, 8, 256, side // 8, side // 8)
    return d.training(loss, d.array((8, 3, side, side), "data"), kernels, *targets)


@family("convolutions")
def convolutional_lstm_nowcasting(d):
    c, batch, steps, side = d.pick(32, 64), d.pick(8, 16), d.pick(10, 20), d.pick(64, 128)

    def loss(w, radar):
        def cell(state, frame):
            hidden, memory = state
            i, f, g, o = jnp.split(conv(jnp.concatenate([frame, hidden], -1), w[0]), 4, -1)
            memory = jax.nn.sigmoid(f) * memory + jax.nn.sigmoid(i) * jnp.tanh(g)
            hidden = jax.nn.sigmoid(o) * jnp.tanh(memory)
            return (hidden, memory), conv(hidden, w[1])

        frames, start = radar.swapaxes(0, 1), jnp.zeros((batch, side, side, c), d.real)
        return mean_square(lax.scan(cell, (start, start), frames[:-1])[1] - frames[1:])

    weights = filters(d, 5, 5, c + 4, 4 * c), filters(d, 1, 1, c, 4)
    return d.training(loss, weights, features(d, batch, steps, side, side, 4))


@family("convolutions")
def volumetric_segmentation_with_dice(d):
    c, side, organs = d.pick(16, 32), d.pick(64, 96, 128), d.pick(4, 14)
    shapes = (3, 1, c), (2, c, 2 * c), (2, 2 * c, c), (3, 2 * c, organs)
    weights = [filters(d, size, size, size, a, b) for size, a, b in shapes]

    def loss(w, scans, labels):
        fine = jax.nn.elu(group_norm(conv(scans, w[0])))
        coarse = jax.nn.elu(group_norm(conv(fine, w[1], 2)))
        logits = conv(jnp.concatenate([fine, jax.nn.elu(conv_up(coarse, w[2]))], -1), w[3])
        found, true = jax.nn.softmax(logits.astype(jnp.float32)), jax.nn.one_hot(labels, organs)
        return 1 - jnp.mean(2 * (found * true).sum((1, 2, 3)) / (found + true).sum((1, 2, 3)))

    volume = 8, side, side, side
    return d.training(loss, weights, features(d, *volume, 1), integers(d, *volume))


@family("convolutions")
def factorized_video_inference(d):
    c, batch, frames = d.pick(64, 128), d.pick(16, 32), d.pick(16, 32)
    layer = filters(d, 1, 3, 3, c, 2 * c), filters(d, 3, 1, 1, 2 * c, c), d.array((2, c))

    def recognize(stem, layers, head, clips):
        x = lax.conv_general_dilated(clips, stem, (1, 2, 2), "SAME", None, None, layout(clips))
        for spatial, temporal, (scale, shift) in layers:
            h = conv(jax.nn.relu(conv(x, spatial)), temporal)
            x = max_pool(jax.nn.relu(x + h * scale + shift))
        return jax.nn.softmax(x.mean((1, 2, 3)) @ head)

    weights = frozen(d, (filters(d, 3, 7, 7, 3, c), [layer] * 2, filters(d, c, 400)))
    return recognize, *weights, features(d, batch, frames, 112, 112, 3)


@family("experts")
def switch_routing(d):
    experts, width, tokens = d.pick(16, 32), d.pick(768, 1024), d.pick(32768, 65536)

    def loss(w, x, target):
        logits = (rms_norm(x) @ w["router"]).astype(jnp.float32)
        gates, choice = jax.nn.softmax(logits), logits.argmax(-1)
        capacity = 5 * tokens // (4 * experts)
        y = run_with_capacity(x, choice, experts, capacity, lambda buffers: mlp(buffers, w))
        balance = experts * gates.mean(0) @ jnp.bincount(choice, length=experts) / tokens
        return mean_square(x + y * gates.max(-1, keepdims=True) - target) + 0.01 * balance

    weights = expert_weights(d, experts, width, 4 * width)
    return d.training(loss, weights, *[features(d, tokens, width)] * 2)


@family("experts")
def expert_choice_routing(d):
    experts, width, batch, length = d.pick(8, 16), d.pick(512, 1024), d.pick(16, 32), 2048

    def route(x, w):
        gates, chosen = lax.top_k(jax.nn.softmax(x @ w["router"]).T, 2 * length // experts)
        return x.at[chosen].add(mlp(rms_norm(x)[chosen], w) * gates[..., None])

    def loss(layers, x, target):
        return mean_square(functools.reduce(jax.vmap(route, (0, None)), layers, x) - target)

    weights = [expert_weights(d, experts, width, 2 * width)] * 2
    return d.training(loss, weights, *[features(d, batch, length, width)] * 2)


@family("experts")
def all_to_all_expert_parallelism(d):
    experts, width, tokens = d.pick(8, 16), d.pick(1024, 2048), d.pick(32768, 65536)
    by_token = jax.P(("data", "model"))
    specs = by_token, {"router": jax.P(), "up": jax.P("model"), "down": jax.P("model")}

    @functools.partial(jax.shard_map, mesh=d.mesh, in_specs=specs, out_specs=by_token)
    def layer(x, w):
        def exchange(buffers):
            received = lax.all_to_all(buffers, "model", 0, 1, tiled=True)
            return lax.all_to_all(mlp(received, w), "model", 1, 0, tiled=True)

        logits, choice = lax.top_k(x @ w["router"], 2)
        y = run_with_capacity(
            x.repeat(2, 0), choice.ravel(), experts, 3 * len(x) // experts, exchange
        )
        return x + jnp.einsum("tk,tkd->td", jax.nn.softmax(logits), y.reshape(-1, 2, width))

    weights = expert_weights(d, experts, width, 2 * width)
    x = d.array((tokens, width), *by_token, dtype=d.real)
    return d.training(lambda w, x, target: mean_square(layer(x, w) - target), weights, x, x)


@family("experts")
def hash_routed_language_model(d):
    experts, width, tokens = d.pick(16, 32), d.pick(512, 1024), d.pick(16384, 32768)
    bank = expert_weights(d, experts, width, 4 * width)
    weights = {"embed": row_parallel(d, VOCABULARY, width), "up": bank["up"], "down": bank["down"]}

    def loss(w, words, labels):
        x = w["embed"][words]
        choice = ((words * 31 + jnp.roll(words, 1)) * 40503 >> 4) % experts
        x += run_with_capacity(x, choice, experts, 2 * tokens // experts, lambda x: mlp(x, w))
        return -log_likelihood(rms_norm(x) @ w["embed"].T, labels).mean()

    return d.training(loss, weights, *[integers(d, tokens)] * 2)


@family("experts")
def group_limited_routing_with_shared_expert(d):
    experts, width, tokens, top = d.pick(32, 64), d.pick(1024, 2048), d.pick(4096, 8192), 4

    def forward(w, shared, x):
        affinity = jax.nn.sigmoid(x @ w["router"]).reshape(tokens, 8, -1)
        group_scores = lax.top_k(affinity, 2)[0].sum(-1)
        allowed = group_scores >= lax.top_k(group_scores, 3)[0][:, -1:]
        gates, choice = lax.top_k((affinity * allowed[..., None]).reshape(tokens, -1), top)
        order, sizes = jnp.argsort(choice.ravel()), jnp.bincount(choice.ravel(), length=experts)
        hidden = jax.nn.silu(lax.ragged_dot(x[order // top], w["up"], sizes))
        gates = (gates / gates.sum(-1, keepdims=True)).reshape(-1, 1)[order]
        routed = lax.ragged_dot(hidden, w["down"], sizes) * gates
        return x + mlp(x, shared) + jax.ops.segment_sum(routed, order // top, tokens)

    weights = frozen(d, (expert_weights(d, experts, width, width // 2), mlp_weights(d, width)))
    return forward, *weights, features(d, tokens, width)


@family("experts")
def gathered_int8_experts_decoding(d):
    width, batch, layers = d.pick(2048, 4096), d.pick(8, 16), d.pick(4, 8)
    up = d.array((layers, 8, width, 4 * width), None, None, None, "model", dtype=jnp.int8)
    down = d.array((layers, 8, 2 * width, width), None, None, "model", dtype=jnp.int8)
    router, scales = frozen(d, (d.array((layers, width, 8)), d.array((layers, 2, 8, 1))))

    def layer(x, w):
        router, up, down, scales = w
        logits, choice = lax.top_k(rms_norm(x) @ router, 2)
        h = jnp.einsum("bd,bkdf->bkf", rms_norm(x), up[choice].astype(d.real)) * scales[0, choice]
        gate, value = jnp.split(h, 2, -1)
        y = jnp.einsum("bkf,bkfd->bkd", jax.nn.silu(gate) * value, down[choice].astype(d.real))
        return x + jnp.einsum("bk,bkd->bd", jax.nn.softmax(logits), y * scales[1, choice])

    return functools.partial(stack, layer), features(d, batch, width), (router, up, down, scales)


@family("experts")
def mixture_of_depths(d):
    width, batch, length, layers = d.pick(1024, 2048), d.pick(8, 16), d.pick(2048, 4096), 6
    weights = block_weights(d, width, layers) | {"router": d.array((layers, width))}

    def layer(x, w):
        scores = x @ w["router"]
        where = jnp.arange(batch)[:, None], jnp.sort(lax.top_k(scores, length // 8)[1])
        change = block(x[where], w, functools.partial(attention, bias=causal_bias(length // 8)))
        return x.at[where].add((change - x[where]) * jax.nn.sigmoid(scores[where])[..., None])

    def loss(w, x):
        return mean_square(stack(layer, x, w)[:, :-1] - x[:, 1:])

    return d.training(loss, weights, features(d, batch, length, width))


@family("experts")
def product_key_experts(d):
    keys, width, tokens, top = d.pick(256, 512), d.pick(256, 512), d.pick(4096, 8192), 16
    weights = dict.fromkeys(("up", "down"), d.array((keys * keys, width), "model"))
    weights |= {"query": d.array((width, 4, 2, 128)), "keys": d.array((2, keys, 128))}

    def loss(w, x, target):
        scores, index = lax.top_k(jnp.einsum("td,dhpc,pkc->pthk", x, w["query"], w["keys"]), top)
        pairs = merge_heads(scores[0][..., None] + scores[1][..., None, :])
        candidates = merge_heads(index[0][..., None] * keys + index[1][..., None, :])
        logits, best = lax.top_k(pairs, top)
        chosen = jnp.take_along_axis(candidates, best, -1)
        h = jax.nn.gelu(jnp.einsum("td,thkd->thk", x, w["up"][chosen])) * jax.nn.softmax(logits)
        return mean_square(jnp.einsum("thk,thkd->td", h, w["down"][chosen]) - target)

    return d.training(loss, weights, *[features(d, tokens, width)] * 2)


@family("experts")
def multi_gate_multitask_ranking(d):
    experts, tasks, batch, width = d.pick(8, 16), d.pick(3, 6), d.pick(16384, 32768), 1024
    weights = expert_weights(d, experts, width, d.pick(512, 1024))
    weights |= {"router": d.array((tasks, width, experts)), "towers": d.array((tasks, width, 128))}
    weights |= {"table": d.array((1 << 20, 32), "model"), "heads": d.array((tasks, 128))}

    def loss(w, fields, clicks):
        x = w["table"][fields].reshape(batch, width)
        outputs = jax.vmap(lambda up, down: jax.nn.relu(x @ up) @ down)(w["up"], w["down"])
        mixed = jnp.einsum("tbe,ebd->tbd", jax.nn.softmax(x @ w["router"]), outputs)
        logits = jnp.einsum("tbh,th->bt", jax.nn.relu(mixed @ w["towers"]), w["heads"])
        return jnp.mean(jax.nn.softplus(logits) - clicks * logits)

    return d.training(loss, weights, integers(d, batch, 32), features(d, batch, tasks))


@family("experts")
def sinkhorn_balanced_routing(d):
    experts, width, tokens = d.pick(16, 32), d.pick(1024, 1536), d.pick(32768, 65536)

    def balance(_, plan):
        return jax.nn.log_softmax(jax.nn.log_softmax(plan, 0), 1)

    def layer(x, w):
        logits = rms_norm(x) @ w["router"]
        choice = lax.fori_loop(0, 10, balance, lax.stop_gradient(logits)).argmax(-1)
        order = jnp.argsort(choice)
        y = mlp(x[order].reshape(experts, -1, width), w).reshape(x.shape)[jnp.argsort(order)]
        return d.by_batch(x + y * jax.nn.sigmoid(jnp.take_along_axis(logits, choice[:, None], 1)))

    def loss(layers, x, target):
        return mean_square(functools.reduce(jax.checkpoint(layer), layers, x) - target)

    weights = [expert_weights(d, experts, width, 2 * width)] * 2
    return d.training(loss, weights, *[features(d, tokens, width)] * 2)


@family("experts")
def noisy_gating_over_scanned_experts(d):
    experts, width, tokens = 8, d.pick(1024, 2048), d.pick(8192, 16384)
    weights = mlp_weights(d, width, experts), d.array((2, width, experts))

    def loss(w, x, target, key):
        def add_expert(total, expert):
            weights, gate = expert
            return lax.cond(
                gate.any(), lambda: total + gate[:, None] * mlp(x, weights), lambda: total
            )

        bank, router = w
        mean, spread = x @ router
        logits = mean + jax.nn.softplus(spread) * jax.random.normal(key, mean.shape, d.real)
        gates = jax.nn.softmax(logits, where=logits >= lax.top_k(logits, 2)[0][:, 1:])
        importance = gates.sum(0)
        y = stack(jax.checkpoint(add_expert), x, (bank, gates.T))
        return mean_square(y - target) + 0.01 * importance.var() / importance.mean() ** 2

    return d.training(loss, weights, *[features(d, tokens, width)] * 2, seed(d))


@family("experts")
def merged_experts_by_sequence(d):
    experts, width, batch = d.pick(8, 16), d.pick(768, 1024), d.pick(32, 64)
    layer = attention_weights(d, width) | expert_weights(d, experts, width, 2 * width)

    def loss(w, x, labels):
        layers, head = w
        for layer in layers:
            x += cross_attention(x, layer_norm(x), layer)
            gates = jax.nn.softmax(x.mean(1) @ layer["router"])
            merged = {name: jnp.tensordot(gates, layer[name], 1) for name in ("up", "down")}
            x += mlp(layer_norm(x), merged)
        return -log_likelihood(x[:, 0] @ head, labels).mean()

    weights = [layer] * 2, d.array((width, 3))
    return d.training(loss, weights, features(d, batch, 256, width), integers(d, batch))


@family("other models")
def selective_state_space(d):
    width, length, state = d.pick(512, 768), d.pick(512, 1024), 16
    weights = {"in": column_parallel(d, width, 4 * width), "out": row_parallel(d, 2 * width, width)}
    weights |= {"step": filters(d, 2 * width, 2 * width), "select": d.array((2 * width, 2 * state))}
    weights["decay"] = d.array((2 * width, state), "model")

    def compose(earlier, later):
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    def loss(w, x):
        u, gate = jnp.split(jax.nn.silu(rms_norm(x) @ w["in"]), 2, -1)
        step, (b, c) = jax.nn.softplus(u @ w["step"]), jnp.split(u @ w["select"], 2, -1)
        terms = (
            jnp.exp(-step[..., None] * jnp.exp(w["decay"])),
            (step * u)[..., None] * b[:, :, None],
        )
        _, states = lax.associative_scan(compose, terms, axis=1)
        y = (jnp.einsum("bldn,bln->bld", states, c) * gate) @ w["out"]
        return mean_square(y[:, :-1] - x[:, 1:])

    return d.training(loss, weights, features(d, 8, length, width))


@family("other models")
def mixer_with_private_gradients(d):
    width, batch = d.pick(512, 768), d.pick(32, 64, 128)
    layer = {"up": d.array((196, 384)), "down": d.array((384, 196))}, mlp_weights(d, width)
    weights = filters(d, 768, width), [layer] * 2, filters(d, width, 1000)

    def clipped_gradient(w, patches, label):
        def loss(w):
            embed, layers, head = cast(d, w)
            x = patches @ embed
            for across, within in layers:
                x += mlp(layer_norm(x).T, across).T
                x += mlp(layer_norm(x), within)
            return -log_likelihood(x.mean(0) @ head, label)

        grads = jax.tree.leaves(jax.grad(loss)(w))
        return [g / jnp.maximum(1, jnp.sqrt(sum(jnp.sum(g * g) for g in grads))) for g in grads]

    def noisy_gradient(w, images, labels, key):
        grads = jax.vmap(clipped_gradient, (None, 0, 0))(w, patchify(images, 16), labels)
        keys = jax.random.split(key, len(grads))
        return [g.sum(0) + jax.random.normal(key, g.shape[1:]) for g, key in zip(grads, keys)]

    return noisy_gradient, weights, features(d, batch, 224, 224, 3), integers(d, batch), seed(d)


@family("other models")
def neural_radiance_field(d):
    rays, samples, width = d.pick(4096, 8192, 16384), d.pick(64, 128, 192), 256
    weights = [d.array(shape) for shape in ((60, width), (width, width), (width + 60, 4))]

    def loss(w, origins, directions, colors, key):
        depths = (jnp.arange(samples) + jax.random.uniform(key, (rays, samples))) / samples
        points = origins[:, None] + depths[..., None] * directions[:, None]
        angles = merge_heads(points[..., None] * 2.0 ** jnp.arange(10))
        encoded = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1).astype(d.real)
        h = jax.nn.relu(jax.nn.relu(encoded @ w[0]) @ w[1])
        field = jnp.concatenate([h, encoded], -1) @ w[2]
        opacity = jax.nn.softplus(field[..., 3]) * jnp.diff(depths, append=1.0)
        shares = jnp.exp(opacity - jnp.cumsum(opacity, 1)) * -jnp.expm1(-opacity)
        return mean_square(jnp.sum(shares[..., None] * jax.nn.sigmoid(field[..., :3]), 1) - colors)

    return d.training(loss, weights, *[d.array((rays, 3), "data")] * 3, seed(d))


@family("other models")
def affine_coupling_flow(d):
    size, hidden, batch = d.pick(784, 3072), d.pick(1024, 2048), d.pick(4096, 8192)
    layers = d.pick(8, 16)
    weights = {"up": column_parallel(d, layers, size // 2, hidden)}
    weights["down"] = row_parallel(d, layers, hidden, size)

    def couple(x, w):
        kept, moved = jnp.split(x, 2, -1)
        shift, raw_scale = jnp.split(mlp(kept, w), 2, -1)
        log_scale = jnp.tanh(raw_scale)
        return jnp.concatenate([moved * jnp.exp(log_scale) + shift, kept], -1), log_scale.sum(-1)

    def loss(w, x):
        z, log_determinants = lax.scan(couple, x, w)
        density = jax.scipy.stats.norm.logpdf(z.astype(jnp.float32)).sum(-1)
        return -jnp.mean(density + log_determinants.sum(0))

    return d.training(loss, weights, features(d, batch, size))


@family("other models")
def proximal_policy_optimization(d):
    actors, steps, width = d.pick(2048, 4096), d.pick(64, 128), d.pick(512, 1024)
    weights = filters(d, 376, width), row_parallel(d, width, width), d.array((width, 19))

    def discount(later, error):
        return (error + 0.94 * later,) * 2

    def loss(w, observations, actions, rewards, old):
        outputs = (jnp.tanh(jnp.tanh(observations @ w[0]) @ w[1]) @ w[2]).astype(jnp.float32)
        logits, values = outputs[:, :-1, :18], outputs[..., 18]
        errors = lax.stop_gradient(rewards + 0.99 * values[:, 1:] - values[:, :-1])
        advantages = lax.scan(discount, jnp.zeros(actors), errors.T, reverse=True)[1].T
        ratio = jnp.exp(log_likelihood(logits, actions) - old)
        gain = jnp.minimum(ratio * advantages, jnp.clip(ratio, 0.8, 1.2) * advantages).mean()
        returns = lax.stop_gradient(advantages + values[:, :-1])
        return 0.5 * mean_square(values[:, :-1] - returns) - gain

    rollout = integers(d, actors, steps), *[features(d, actors, steps)] * 2
    return d.training(loss, weights, features(d, actors, steps + 1, 376), *rollout)


@family("other models")
def gated_long_convolution(d):
    width, length = d.pick(256, 512), d.pick(8192, 16384)
    layer = filters(d, width, 3 * width), filters(d, 32, width), row_parallel(d, width, width)

    def loss(w, bases):
        embed, layers = w
        x, time = embed[bases], jnp.linspace(0, 1, length)[:, None]
        for project, implicit, out in layers:
            before, after, value = jnp.split(rms_norm(x) @ project, 3, -1)
            kernel = jnp.sin(time * jnp.arange(32)) @ implicit * jnp.exp(-5 * time)
            spectrum = jnp.fft.rfft((before * value).astype(jnp.float32), 2 * length, 1)
            y = jnp.fft.irfft(spectrum * jnp.fft.rfft(kernel, 2 * length, 0), axis=1)[:, :length]
            x += (after * y.astype(x.dtype)) @ out
        return -log_likelihood(x[:, :-1] @ embed.T, bases[:, 1:]).mean()

    return d.training(loss, (d.array((16, width)), [layer] * 2), integers(d, 8, length))


@family("other models")
def conditional_random_field(d):
    tags, batch, length, width = d.pick(64, 128), d.pick(128, 256), d.pick(128, 256), 768

    def loss(w, x, labels):
        emit, transitions = w

        def forward(alpha, scores):
            return jax.nn.logsumexp(alpha[:, :, None] + transitions, 1) + scores

        scores = (x @ emit).astype(jnp.float32)
        alpha = stack(forward, scores[:, 0], scores[:, 1:].swapaxes(0, 1))
        gold = jnp.take_along_axis(scores, labels[..., None], -1).sum()
        gold += transitions[labels[:, :-1], labels[:, 1:]].sum()
        return (jax.nn.logsumexp(alpha, -1).sum() - gold) / batch

    weights = d.array((width, tags)), d.array((tags, tags))
    return d.training(loss, weights, features(d, batch, length, width), integers(d, batch, length))


@family("other models")
def dynamic_graph_point_cloud(d):
    batch, points, neighbors = d.pick(32, 64), d.pick(1024, 2048), d.pick(16, 20, 40)
    weights = [filters(d, 6, 64), filters(d, 128, 128)], d.array((128, 40))

    def edge_features(x):
        closeness = 2 * x @ x.T - jnp.sum(x * x, -1)
        near = x[lax.top_k(lax.stop_gradient(closeness), neighbors)[1]]
        return jnp.concatenate([near - x[:, None], jnp.broadcast_to(x[:, None], near.shape)], -1)

    def loss(w, x, labels):
        layers, head = w
        for layer in layers:
            x = jax.nn.leaky_relu(batch_norm(jax.vmap(edge_features)(x) @ layer), 0.2).max(2)
        return -log_likelihood(x.max(1) @ head, labels).mean()

    return d.training(loss, weights, features(d, batch, points, 3), integers(d, batch))


@family("other models")
def model_agnostic_meta_learning(d):
    tasks, shots, width, steps = d.pick(64, 128), d.pick(25, 100), d.pick(1024, 2048), d.pick(3, 5)
    weights = filters(d, 784, width), filters(d, width, width), d.array((width, 5))

    def task_loss(w, x, labels):
        return -log_likelihood(jax.nn.relu(jax.nn.relu(x @ w[0]) @ w[1]) @ w[2], labels).mean()

    def adapted_loss(w, support, query):
        def adapt(_, w):
            return jax.tree.map(lambda w, g: w - 0.01 * g, w, jax.grad(task_loss)(w, *support))

        return task_loss(lax.fori_loop(0, steps, adapt, w), *query)

    def loss(w, support, query):
        return jax.vmap(adapted_loss, (None, 0, 0))(w, support, query).mean()

    examples = features(d, tasks, shots, 784), integers(d, tasks, shots)
    return d.training(loss, weights, examples, examples)


@family("other models")
def jump_relu_sparse_autoencoder(d):
    width, latents, batch = d.pick(1024, 2304), d.pick(16384, 65536), d.pick(4096, 8192)
    encoder, decoder = column_parallel(d, width, latents), row_parallel(d, latents, width)

    @jax.custom_jvp
    def active(margin):
        return (margin > 0).astype(margin.dtype)

    # The step has no slope of its own, so a narrow rectangle stands in for it.
    active.defjvps(lambda tangent, _, margin: tangent * (jnp.abs(margin) < 0.01) * 50)

    def loss(w, x):
        encoder, log_threshold, decoder = w
        drive = jax.nn.relu(x @ encoder)
        firing = active(drive - jnp.exp(log_threshold))
        error = mean_square((drive * firing) @ unit_length(decoder) - x)
        return error + 1e-3 * firing.sum(-1, dtype=jnp.float32).mean()

    weights = encoder, d.array((latents,), "model"), decoder
    return d.training(loss, weights, features(d, batch, width))


@family("other models")
def late_interaction_retrieval(d):
    queries, passages, length = d.pick(64, 128), d.pick(512, 1024), d.pick(128, 256)
    weights = {"embed": row_parallel(d, VOCABULARY, 256), "project": d.array((256, 128))}

    def encode(w, tokens):
        return unit_length(mlp(w["embed"][tokens], w) @ w["project"])

    def loss(w, questions, documents, relevant):
        similarity = jnp.einsum("qid,pjd->qpij", encode(w, questions), encode(w, documents))
        scores = jnp.where(documents[:, None] > 0, similarity, -1).max(-1).sum(-1)
        return -log_likelihood(scores, relevant).mean()

    batch = integers(d, queries, 32), integers(d, passages, length), integers(d, queries)
    return d.training(loss, weights | mlp_weights(d, 256), *batch)


@family("other models")
def importance_weighted_autoencoder(d):
    batch, draws, width, latents = d.pick(1024, 2048), d.pick(50, 100), d.pick(512, 1024), 64
    encoder = {"up": column_parallel(d, 784, width), "down": row_parallel(d, width, 2 * latents)}
    decoder = {"up": column_parallel(d, latents, width), "down": row_parallel(d, width, 784)}

    def loss(w, pixels, key):
        mean, log_scale = jnp.split(mlp(pixels, w[0])[:, None], 2, -1)
        noise = jax.random.normal(key, (batch, draws, latents), d.real)
        z = mean + jnp.exp(log_scale) * noise
        logits = mlp(z, w[1]).astype(jnp.float32)
        fit = jnp.sum(pixels[:, None] * logits - jax.nn.softplus(logits), -1)
        log_ratio = jnp.sum(log_scale + (noise**2 - z**2) / 2, -1)
        return -jnp.mean(jax.nn.logsumexp(fit + log_ratio, 1) - jnp.log(draws))

    return d.training(loss, (encoder, decoder), features(d, batch, 784), seed(d))
