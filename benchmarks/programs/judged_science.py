"""Scientific programs that judge the memory estimate.

They were written by a language model that had not seen its rules.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy import linalg, ndimage, signal, special, stats
from jax.scipy.sparse.linalg import bicgstab, cg, gmres

from programs import family


def repeat(step, state, count):
    return lax.fori_loop(0, count, lambda _, state: step(state), state)


def central(u, axis):
    return 0.5 * (jnp.roll(u, -1, axis) - jnp.roll(u, 1, axis))


def neighbour_sum(u, axes):
    return sum(jnp.roll(u, shift, axis) for axis in axes for shift in (1, -1))


def power(z):
    return z.real**2 + z.imag**2


def adjoint(matrices):
    return jnp.swapaxes(matrices, -1, -2).conj()


def squared_distances(x, y):
    return (x * x).sum(-1)[:, None] + (y * y).sum(-1) - 2 * x @ y.T


def soft_threshold(x, level):
    return jnp.sign(x) * jnp.maximum(jnp.abs(x) - level, 0)


def seed(d):
    return d.array((), dtype=jnp.uint32)


@family("science")
def lattice_boltzmann(d):
    n = d.pick(2048, 4096, 8192)
    directions = [(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)]

    def simulate(populations, solid):
        velocities = jnp.array(directions, jnp.float32)
        weights = 4 / 9 * 0.25 ** (velocities**2).sum(1)

        def step(f):
            density = f.sum(-1, keepdims=True)
            u = f @ velocities / density
            along = 3 * u @ velocities.T
            expansion = 1 + along + along**2 / 2 - 1.5 * (u * u).sum(-1, keepdims=True)
            f = jnp.where(
                solid[..., None], f[..., ::-1], 1.7 * density * weights * expansion - 0.7 * f
            )
            return jnp.stack([jnp.roll(f[..., i], c, (0, 1)) for i, c in enumerate(directions)], -1)

        return repeat(step, populations, 500)

    return simulate, d.array((n, n, 9), "data"), d.array((n, n), "data", dtype=bool)


@family("science")
def maxwell_yee(d):
    n = d.pick(256, 384, 512)

    def curl(field, shift):
        def difference(component, axis):
            return shift * (field[component] - jnp.roll(field[component], shift, axis))

        return jnp.stack([difference(k, j) - difference(j, k) for j, k in ((1, 2), (2, 0), (0, 1))])

    def simulate(electric, magnetic, permittivity, pulse):
        def step(fields, current):
            e, h = fields
            h = h - 0.5 * curl(e, -1)
            e = (e + 0.5 * curl(h, 1) / permittivity).at[2, n // 2, n // 2, n // 2].add(current)
            return (e, h), e[2, :, :, 8]

        return lax.scan(step, (electric, magnetic), pulse)

    field = d.array((3, n, n, n), None, "data", "model")
    medium = d.array((n, n, n), "data", "model")
    return jax.jit(simulate, donate_argnums=(0, 1)), field, field, medium, d.array((200,))


@family("science")
def shallow_water_assimilation(d):
    n, windows = d.pick(512, 1024, 2048), d.pick(8, 16)

    def step(state):
        h, u, v = state
        du = -u * central(u, 0) - v * central(u, 1) - 9.8 * central(h, 0) + 0.1 * v
        dv = -u * central(v, 0) - v * central(v, 1) - 9.8 * central(h, 1) - 0.1 * u
        return h - 0.01 * (central(h * u, 0) + central(h * v, 1)), u + 0.01 * du, v + 0.01 * dv

    def misfit(initial, heights):
        @jax.checkpoint
        def window(state, observed):
            state = repeat(step, state, 10)
            return state, jnp.sum((state[0][::4, ::4] - observed) ** 2)

        return lax.scan(window, initial, heights)[1].sum()

    observations = d.array((windows, n // 4, n // 4), None, "data")
    return jax.value_and_grad(misfit), (d.array((n, n), "data"),) * 3, observations


@family("science")
def euler_finite_volume(d):
    n = d.pick(2048, 4096)

    def flux_difference(q, axis):
        velocity = q[1 + axis] / q[0]
        pressure = 0.4 * (q[3] - 0.5 * (q[1] ** 2 + q[2] ** 2) / q[0])
        speed = jnp.abs(velocity) + jnp.sqrt(1.4 * pressure / q[0])
        flux = (q * velocity).at[1 + axis].add(pressure).at[3].add(pressure * velocity)
        jump = jnp.maximum(speed, jnp.roll(speed, -1, axis)) * (jnp.roll(q, -1, axis + 1) - q)
        face = 0.5 * (flux + jnp.roll(flux, -1, axis + 1) - jump)
        return face - jnp.roll(face, 1, axis + 1), speed.max()

    def step(state):
        q, time = state
        (across, fastest_x), (along, fastest_y) = flux_difference(q, 0), flux_difference(q, 1)
        dt = 0.4 / (fastest_x + fastest_y)
        return q - dt * (across + along), time + dt

    def simulate(q, end):
        return lax.while_loop(lambda state: state[1] < end, step, (q, 0.0))[0]

    return simulate, d.array((4, n, n), None, "data", "model"), d.array(())


@family("science")
def cahn_hilliard(d):
    n = d.pick(256, 384, 512)

    def simulate(concentration):
        k, half = jnp.fft.fftfreq(n) ** 2, jnp.fft.rfftfreq(n) ** 2
        k2 = 4 * jnp.pi**2 * (k[:, None, None] + k[:, None] + half)

        def step(c, _):
            spectrum = jnp.fft.rfftn(c) - 0.1 * k2 * jnp.fft.rfftn(c**3 - c)
            c = jnp.fft.irfftn(spectrum / (1 + 0.1 * k2**2), c.shape)
            return c, jnp.mean((c * c - 1) ** 2) / 4

        return lax.scan(step, concentration, length=100)

    return simulate, d.array((n, n, n), "data")


@family("science")
def multigrid_cycle(d):
    n = d.pick(256, 512)

    def neighbours(u):
        return neighbour_sum(jnp.pad(u, 1), (0, 1, 2))[1:-1, 1:-1, 1:-1]

    def cycle(u, source, levels):
        def smooth(u):
            return 0.2 * u + 0.8 * (neighbours(u) + source) / 6

        u = repeat(smooth, u, 3)
        if levels:
            residual = source + neighbours(u) - 6 * u
            coarse = lax.reduce_window(residual, 0.0, lax.add, (2,) * 3, (2,) * 3, "VALID") / 2
            error = cycle(jnp.zeros_like(coarse), coarse, levels - 1)
            u = u + error.repeat(2, 0).repeat(2, 1).repeat(2, 2)
        return repeat(smooth, u, 3)

    grid = d.array((n, n, n), "data")
    return functools.partial(cycle, levels=2), grid, grid


@family("science")
def helmholtz_scattering(d):
    n, restart = d.pick(1024, 2048), d.pick(20, 40)

    def solve(contrast, incident):
        k = 2 * jnp.pi * jnp.fft.fftfreq(n)
        green = 1 / (k[:, None] ** 2 + k**2 - 0.25 - 0.01j)

        def lippmann_schwinger(u):
            return u - jnp.fft.ifft2(green * jnp.fft.fft2(contrast * u))

        return gmres(lippmann_schwinger, incident, restart=restart, maxiter=10)[0]

    return solve, d.array((n, n), "data"), d.array((n, n), "data", dtype=jnp.complex64)


@family("science")
def topology_optimisation(d):
    cells = d.pick(1, 2, 4) * 2**20

    def compliance(density, element, freedoms, load):
        modulus = 1e-3 + jax.nn.sigmoid(density) ** 3

        def stiffness(u):
            return (1e-4 * u).at[freedoms].add(modulus[:, None] * (u[freedoms] @ element))

        return load @ cg(stiffness, load, maxiter=300)[0]

    freedoms = d.array((cells, 24), "data", dtype=jnp.int32)
    arguments = d.array((cells,), "data"), d.array((24, 24)), freedoms, d.array((3 * cells,))
    return jax.value_and_grad(compliance), *arguments


@family("science")
def implicit_advection(d):
    n = d.pick(192, 256, 384)

    def simulate(tracer, wind, diffusivity):
        def backward_euler(c):
            advection = sum(central(wind[axis] * c, axis) for axis in range(3))
            return c + advection - diffusivity * (neighbour_sum(c, (0, 1, 2)) - 6 * c)

        def step(c, _):
            c, _ = bicgstab(backward_euler, c, c, maxiter=40, M=lambda r: r / (1 + 6 * diffusivity))
            return c, c.sum(-1)

        return lax.scan(step, tracer, length=24)

    grid = d.array((n, n, n), "data", "model")
    return simulate, grid, d.array((3, n, n, n), None, "data", "model"), grid


@family("science")
def alternating_direction_heat(d):
    n, plates = d.pick(512, 1024), d.pick(32, 64)

    def sweep(u, rate):
        explicit = u + rate * (neighbour_sum(u, (1,)) - 2 * u)
        lower, upper = -rate.at[..., 0].set(0), -rate.at[..., -1].set(0)
        return lax.linalg.tridiagonal_solve(lower, 1 + 2 * rate, upper, explicit[..., None])[..., 0]

    def simulate(temperature, rate):
        return repeat(lambda u: sweep(sweep(u, rate).mT, rate.mT).mT, temperature, 50)

    return simulate, d.array((plates, n, n), "data"), d.array((plates, n, n), "data")


@family("science")
def reaction_diffusion_halo(d):
    n = d.pick(8192, 16384)
    count = d.mesh.shape["data"]

    def diffuse(u):
        above = lax.ppermute(u[-1:], "data", [(i, (i + 1) % count) for i in range(count)])
        below = lax.ppermute(u[:1], "data", [(i, (i - 1) % count) for i in range(count)])
        padded = jnp.concatenate([above, u, below])
        return padded[2:] + padded[:-2] + neighbour_sum(u, (1,)) - 4 * u

    def step(species):
        u, v = species
        rate = u * v * v
        return u + 0.16 * diffuse(u) - rate + 0.04 * (1 - u), v + 0.08 * diffuse(v) + rate - 0.1 * v

    @jax.shard_map(mesh=d.mesh, in_specs=jax.P("data"), out_specs=jax.P("data"))
    def simulate(species):
        return repeat(step, species, 1000)

    return jax.jit(simulate, donate_argnums=0), (d.array((n, n), "data"),) * 2


@family("science")
def vlasov_semi_lagrangian(d):
    cells, speeds = d.pick(4096, 8192), d.pick(2048, 4096)

    def simulate(distribution):
        x, v = jnp.meshgrid(jnp.arange(cells), jnp.arange(speeds), indexing="ij")

        def step(f, _):
            charge = f.mean(1)
            field = jnp.cumsum(charge - charge.mean())
            departure = [x - 0.01 * (v - speeds / 2), v + 0.1 * field[:, None]]
            return ndimage.map_coordinates(f, departure, order=1, mode="wrap"), field

        return lax.scan(step, distribution, length=200)

    return simulate, d.array((cells, speeds), "data")


@family("science")
def discontinuous_galerkin(d):
    elements, order = d.pick(2**14, 2**15, 2**16), d.pick(6, 8)

    def simulate(state, velocity, derivative, outside, lift):
        def rate(u):
            flux = velocity * u[:, None]
            volume = jnp.einsum("ia,eajk->eijk", derivative, flux[:, 0])
            volume += jnp.einsum("ja,eiak->eijk", derivative, flux[:, 1])
            volume += jnp.einsum("ka,eija->eijk", derivative, flux[:, 2])
            faces = jnp.stack([u.take(end, axis) for axis in (1, 2, 3) for end in (0, -1)], 1)
            jumps = faces.reshape(-1, order, order)[outside] - faces
            return jnp.einsum("efab,fabijk->eijk", jumps, lift) - volume

        return repeat(lambda u: u + 1e-3 * rate(u + 5e-4 * rate(u)), state, 100)

    nodes = (order,) * 3
    fields = d.array((elements, *nodes), "data"), d.array((elements, 3, *nodes), "data")
    outside = d.array((elements, 6), "data", dtype=jnp.int32)
    return simulate, *fields, d.array((order, order)), outside, d.array((6, order, order, *nodes))


@family("science")
def physics_informed_burgers(d):
    points, width = d.pick(2**17, 2**18), d.pick(128, 256)

    def loss(weights, coordinates):
        def solution(point):
            hidden = jnp.tanh(point.astype(d.real) @ weights[0])
            return (jnp.tanh(hidden @ weights[1]) @ weights[2]).astype(jnp.float32)

        def residual(point):
            u, (by_time, by_space) = jax.value_and_grad(solution)(point)
            return by_time + u * by_space - 0.01 * jax.hessian(solution)(point)[1, 1]

        return jnp.mean(jax.vmap(residual)(coordinates) ** 2)

    weights = d.array((2, width)), d.array((width, width), None, "model"), d.array((width,))
    return d.training(loss, weights, d.array((points, 2), "data"))


@family("science")
def lanczos_spin_chain(d):
    spins, steps = d.pick(22, 23, 24), d.pick(32, 64)

    def ground_state(start, diagonal):
        def hamiltonian(psi):
            index = jnp.arange(2**spins)
            return lax.fori_loop(0, spins, lambda i, h: h - psi[index ^ (1 << i)], diagonal * psi)

        def step(basis, i):
            w = hamiltonian(basis[i])
            overlaps = basis @ w
            w -= overlaps @ basis
            return basis.at[i + 1].set(w / jnp.linalg.norm(w)), overlaps[:steps]

        basis = jnp.zeros((steps + 1, 2**spins)).at[0].set(start)
        basis, projected = lax.scan(step, basis, jnp.arange(steps))
        energies, vectors = jnp.linalg.eigh(projected, symmetrize_input=False)
        return energies[0], vectors[:, 0] @ basis[:steps]

    return ground_state, d.array((2**spins,), "data"), d.array((2**spins,), "data")


@family("science")
def chebyshev_subspace_iteration(d):
    n, bands = d.pick(64, 96), d.pick(128, 256)

    def refine(orbitals, potential):
        def hamiltonian(block):
            psi = block.reshape(n, n, n, bands)
            return (potential[..., None] * psi - neighbour_sum(psi, (0, 1, 2)) / 6).reshape(
                -1, bands
            )

        def recurrence(pair):
            return pair[1], 2 * hamiltonian(pair[1]) - pair[0]

        _, filtered = repeat(recurrence, (orbitals, hamiltonian(orbitals)), 12)
        basis, _ = jnp.linalg.qr(filtered)
        energies, rotation = jnp.linalg.eigh(basis.T @ hamiltonian(basis))
        return energies, basis @ rotation

    return refine, d.array((n**3, bands), None, "model"), d.array((n, n, n))


@family("science")
def band_structure(d):
    momenta, orbitals, cells = d.pick(4096, 8192), d.pick(32, 64, 96), 27

    def conductivity(hopping, offsets, wavevectors, frequencies):
        phases = jnp.exp(1j * wavevectors @ offsets.T)
        energies, states = jnp.linalg.eigh(jnp.einsum("kr,rab->kab", phases, hopping))
        slope = jnp.einsum("kr,rab->kab", 1j * phases * offsets[:, 0], hopping)
        filling = jax.nn.sigmoid(-40 * energies)
        strength = power(adjoint(states) @ slope @ states) * (filling[..., None] - filling[:, None])
        gaps = energies[:, None] - energies[..., None]
        return energies, lax.map(lambda w: (strength / ((gaps - w) ** 2 + 1e-3)).sum(), frequencies)

    hopping = d.array((cells, orbitals, orbitals), dtype=jnp.complex64)
    return (
        conductivity,
        hopping,
        d.array((cells, 3)),
        d.array((momenta, 3), "data"),
        d.array((256,)),
    )


@family("science")
def hartree_fock(d):
    n, auxiliary = d.pick(384, 512, 768), d.pick(1024, 2048)

    def converge(core, integrals, guess):
        def step(state):
            occupied, _ = state
            density = occupied @ occupied.T
            coulomb = jnp.einsum(
                "pij,p->ij", integrals, jnp.einsum("pij,ij->p", integrals, density)
            )
            half = integrals @ occupied
            fock = core + 2 * coulomb - jnp.einsum("pia,pja->ij", half, half)
            occupied = jnp.linalg.eigh(fock)[1][:, : n // 4]
            return occupied, jnp.abs(occupied @ occupied.T - density).max()

        return lax.while_loop(lambda state: state[1] > 1e-5, step, (guess, 1.0))[0]

    return converge, d.array((n, n)), d.array((auxiliary, n, n), "data"), d.array((n, n // 4))


@family("science")
def coupled_cluster_doubles(d):
    o, v = d.pick(24, 32, 48), d.pick(128, 160)

    def amplitudes(oovv, vvvv, oooo, ovvo, occupied, virtual):
        gap = occupied[:, None] - virtual
        denominator = gap[:, None, :, None] + gap[:, None]

        def step(t):
            holes = oooo + 0.5 * jnp.einsum("klcd,ijcd->klij", oovv, t)
            ring = jnp.einsum(
                "kbcj,ikac->ijab", ovvo + 0.5 * jnp.einsum("klcd,jldb->kbcj", oovv, t), t
            )
            ring -= ring.swapaxes(0, 1)
            ladders = jnp.einsum("abcd,ijcd->ijab", vvvv, t) + jnp.einsum(
                "klij,klab->ijab", holes, t
            )
            return (oovv + 0.5 * ladders + ring - ring.swapaxes(2, 3)) / denominator

        return 0.25 * jnp.vdot(oovv, repeat(step, oovv / denominator, 20))

    large = d.array((o, o, v, v), None, None, "data"), d.array((v,) * 4, "data", "model")
    return (
        amplitudes,
        *large,
        d.array((o,) * 4),
        d.array((o, v, v, o)),
        d.array((o,)),
        d.array((v,)),
    )


@family("science")
def matrix_product_evolution(d):
    pairs, bond = d.pick(16, 32), d.pick(256, 512)

    def apply_gate(left, right, gate):
        theta = jnp.einsum("aib,bjc,klij->aklc", left, right, gate).reshape(2 * bond, 2 * bond)
        u, s, vh = jnp.linalg.svd(theta, full_matrices=False)
        kept = s[:bond] / jnp.linalg.norm(s[:bond])
        left, right = u[:, :bond] * kept, vh[:bond]
        return (
            left.reshape(bond, 2, bond),
            right.reshape(bond, 2, bond),
            special.entr(kept**2).sum(),
        )

    sites = d.array((pairs, bond, 2, bond), "data", dtype=jnp.complex64)
    return jax.vmap(apply_gate, (0, 0, None)), sites, sites, d.array((2,) * 4, dtype=jnp.complex64)


@family("science")
def lindblad_dynamics(d):
    n, channels = d.pick(1024, 2048), d.pick(8, 16)

    def evolve(density, hamiltonian, jumps):
        effective = hamiltonian - 0.5j * (adjoint(jumps) @ jumps).sum(0)

        def rate(rho):
            coherent = -1j * effective @ rho
            return coherent + adjoint(coherent) + (jumps @ rho @ adjoint(jumps)).sum(0)

        def step(rho, _):
            rho = rho + 0.01 * rate(rho + 0.005 * rate(rho))
            return rho, jnp.diagonal(rho).real

        return lax.scan(step, density, length=400)

    matrix = d.array((n, n), dtype=jnp.complex64)
    return evolve, matrix, matrix, d.array((channels, n, n), "data", dtype=jnp.complex64)


@family("science")
def quantum_optimal_control(d):
    n, slices = d.pick(128, 256), d.pick(128, 256)

    def infidelity(pulses, drift, controls, target):
        generators = -0.01j * (drift + jnp.einsum("tc,cij->tij", pulses, controls))
        propagators = jax.vmap(functools.partial(linalg.expm, max_squarings=4))(generators)
        start = jnp.eye(n, dtype=jnp.complex64)
        total, _ = lax.scan(lambda u, step: (step @ u, None), start, propagators)
        return 1 - power(jnp.vdot(target, total)) / n**2

    matrix, controls = d.array((n, n), dtype=jnp.complex64), d.array((4, n, n), dtype=jnp.complex64)
    return jax.value_and_grad(infidelity), d.array((slices, 4)), matrix, controls, matrix


@family("science")
def green_function_transport(d):
    n, energies, layers = d.pick(128, 256), d.pick(256, 512), 32

    def transmission(energy, onsite, coupling):
        shifted = (energy + 1e-2j) * jnp.eye(n)

        def add_layer(state, block):
            surface, across = state
            surface = jnp.linalg.inv(shifted - block - adjoint(coupling) @ surface @ coupling)
            return (surface, across @ coupling @ surface), -jnp.diagonal(surface).imag

        first = jnp.linalg.inv(shifted - onsite[0])
        (_, across), spectral = lax.scan(add_layer, (first, first), onsite[1:])
        return power(across).sum(), spectral

    blocks = d.array((layers, n, n), dtype=jnp.complex64), d.array((n, n), dtype=jnp.complex64)
    return jax.vmap(transmission, (0, None, None)), d.array((energies,), "data"), *blocks


@family("science")
def stochastic_reconfiguration(d):
    walkers, electrons, width = d.pick(8192, 16384), d.pick(16, 32), d.pick(256, 512)

    def log_amplitude(weights, positions):
        features = jnp.tanh(positions @ weights[0])
        return jnp.linalg.slogdet((features + features.mean(0)) @ weights[1])[1]

    def update(weights, positions, energies):
        scores = jax.vmap(jax.grad(log_amplitude), (None, 0))(weights, positions)
        scores = jnp.concatenate([score.reshape(walkers, -1) for score in scores], 1)
        scores -= scores.mean(0)
        kernel = scores @ scores.T + 1e-3 * jnp.eye(walkers)
        return scores.T @ linalg.solve(kernel, energies - energies.mean(), assume_a="pos")

    weights = d.array((3, width)), d.array((width, electrons))
    return update, weights, d.array((walkers, electrons, 3), "data"), d.array((walkers,), "data")


@family("science")
def wilson_gauge_force(d):
    n, times = d.pick(16, 24, 32), d.pick(32, 64)

    def action(links):
        def plaquette(mu, nu):
            forward = links[mu] @ jnp.roll(links[nu], -1, mu)
            backward = links[nu] @ jnp.roll(links[mu], -1, nu)
            return jnp.sum(forward * backward.conj()).real

        return -2 * sum(plaquette(mu, nu) for mu in range(4) for nu in range(mu))

    def force(links):
        product = links @ jax.grad(action)(links).mT
        skew = product - adjoint(product)
        return skew - jnp.trace(skew, axis1=-2, axis2=-1)[..., None, None] * jnp.eye(3) / 3

    return force, d.array((4, times, n, n, n, 3, 3), None, "data", dtype=jnp.complex64)


@family("science")
def ising_checkerboard(d):
    replicas, n = d.pick(32, 64), d.pick(1024, 2048)

    def sample(spins, inverse_temperatures, seed):
        colours = (jnp.arange(n)[:, None] + jnp.arange(n)) % 2

        def half_sweep(spins, i):
            cost = 2 * spins * neighbour_sum(spins, (1, 2)) * inverse_temperatures[:, None, None]
            chance = jax.random.uniform(jax.random.fold_in(jax.random.key(seed), i), spins.shape)
            spins = jnp.where((chance < jnp.exp(-cost)) & (colours == i % 2), -spins, spins)
            return spins, spins.mean((1, 2))

        return lax.scan(half_sweep, spins, jnp.arange(2000))

    spins = d.array((replicas, n, n), "data", "model", dtype=jnp.int8)
    return sample, spins, d.array((replicas,), "data"), seed(d)


@family("science")
def neighbour_list_dynamics(d):
    atoms, neighbours = d.pick(2**18, 2**19, 2**20), d.pick(64, 96)

    def energy(positions, nearby):
        offsets = positions[nearby] - positions[:, None]
        offsets -= 100 * jnp.round(offsets / 100)
        r2 = (offsets**2).sum(-1) + 1e-6
        bonding = jnp.sqrt(jnp.exp(-2 * jnp.sqrt(r2)).sum(1))
        return jnp.where(r2 < 9, r2**-6, 0).sum() - bonding.sum()

    def simulate(positions, velocities, nearby):
        def leapfrog(state, _):
            potential, gradient = jax.value_and_grad(energy)(state[0], nearby)
            v = state[1] - 0.005 * gradient
            return (state[0] + 0.005 * v, v), potential

        return lax.scan(leapfrog, (positions, velocities), length=20)

    vectors = d.array((atoms, 3), "data")
    return simulate, vectors, vectors, d.array((atoms, neighbours), "data", dtype=jnp.int32)


@family("science")
def particle_mesh_cosmology(d):
    n = d.pick(128, 192, 256)

    def kick_and_drift(positions, velocities):
        corners = jnp.floor(positions)[:, None] + jnp.indices((2, 2, 2)).reshape(3, 8).T
        shares = (1 - jnp.abs(positions[:, None] - corners)).prod(-1)
        cells = tuple(jnp.moveaxis(corners.astype(jnp.int32) % n, -1, 0))
        spectrum = jnp.fft.rfftn(jnp.zeros((n, n, n)).at[cells].add(shares))
        axes = jnp.fft.fftfreq(n), jnp.fft.fftfreq(n), jnp.fft.rfftfreq(n)
        waves = jnp.meshgrid(*axes, indexing="ij", sparse=True)
        potential = spectrum / (sum(k * k for k in waves) + 1e-9)
        pulls = [(jnp.fft.irfftn(1j * k * potential)[cells] * shares).sum(1) for k in waves]
        velocities += 0.01 * jnp.stack(pulls, 1)
        return (positions + 0.01 * velocities) % n, velocities

    vectors = d.array((n**3, 3), "data")
    return jax.jit(kick_and_drift, donate_argnums=(0, 1)), vectors, vectors


@family("science")
def pair_correlation(d):
    galaxies, chunk = d.pick(2**17, 2**18), d.pick(512, 1024)

    def count_pairs(positions, weights, edges):
        def add_chunk(counts, rows):
            distances = jnp.sqrt(jnp.abs(squared_distances(rows[0], positions)))
            return counts + jnp.histogram(distances, edges, weights=rows[1][:, None] * weights)[
                0
            ], None

        chunks = positions.reshape(-1, chunk, 3), weights.reshape(-1, chunk)
        return lax.scan(add_chunk, jnp.zeros(32), chunks)[0]

    return count_pairs, d.array((galaxies, 3), "data"), d.array((galaxies,), "data"), d.array((33,))


@family("science")
def stiff_chemical_kinetics(d):
    cells, species, reactions = d.pick(2**14, 2**15, 2**16), d.pick(24, 48), 160

    def integrate(concentrations, temperature, orders, stoichiometry, activation):
        def production(c):
            return jnp.exp(orders @ jnp.log(c + 1e-20) - activation / temperature) @ stoichiometry

        def rosenbrock(c):
            factors = linalg.lu_factor(jnp.eye(species) - 1.7e-3 * jax.jacfwd(production)(c))
            first = linalg.lu_solve(factors, production(c))
            second = linalg.lu_solve(factors, production(c + 1e-3 * first) - 2 * first)
            return c + 1e-3 * (1.5 * first + 0.5 * second)

        return repeat(rosenbrock, concentrations, 50)

    state = d.array((cells, species), "data"), d.array((cells,), "data")
    network = d.array((reactions, species))
    mechanism = network, network, d.array((reactions,))
    return jax.vmap(integrate, (0, 0, None, None, None)), *state, *mechanism


@family("science")
def gravitational_wave_search(d):
    templates, samples = d.pick(256, 512), d.pick(2**18, 2**19, 2**20)

    def search(strain, noise_spectrum, chirp_masses):
        frequency = jnp.fft.rfftfreq(samples, 1 / 4096) + 1
        phase = 3 / 128 * (jnp.pi * chirp_masses[:, None] * frequency) ** (-5 / 3)
        bank = frequency ** (-7 / 6) * jnp.exp(-1j * phase)
        scale = jnp.sqrt((power(bank) / noise_spectrum).sum(1, keepdims=True))
        overlap = jnp.fft.ifft(jnp.fft.rfft(strain) * bank.conj() / noise_spectrum, samples)
        return lax.top_k(jnp.abs(overlap) / scale, 8)

    return search, d.array((samples,)), d.array((samples // 2 + 1,)), d.array((templates,), "data")


@family("science")
def spectral_subtraction(d):
    channels, samples, window = d.pick(32, 64), d.pick(2**19, 2**20), d.pick(512, 1024)

    def denoise(recording):
        _, _, spectrogram = signal.stft(recording, nperseg=window)
        energy = power(spectrogram)
        floor = jnp.quantile(energy, 0.2, axis=-1, keepdims=True)
        gain = jnp.clip(1 - floor / (energy + 1e-12), 0.05, 1)
        return signal.istft(gain * spectrogram, nperseg=window)[1]

    return denoise, d.array((channels, samples), "data")


@family("science")
def radio_correlator(d):
    antennas, spectra, channels, taps = d.pick(64, 128), d.pick(512, 1024), 2048, 4

    def correlate(voltages, prototype, delays):
        frames = voltages.astype(jnp.float32).reshape(antennas, -1, channels)
        filtered = sum(frames[:, tap : tap + spectra] * prototype[tap] for tap in range(taps))
        fringe = jnp.exp(-2j * jnp.pi * delays[:, None, None] * jnp.fft.rfftfreq(channels))
        channelised = jnp.fft.rfft(filtered) * fringe
        visibilities = jnp.einsum("atf,btf->fab", channelised, channelised.conj()) / spectra
        return visibilities[:, *jnp.triu_indices(antennas)]

    voltages = d.array((antennas, (spectra + taps) * channels), "data", dtype=jnp.int8)
    return correlate, voltages, d.array((taps, channels)), d.array((antennas,), "data")


@family("science")
def wavelet_coherence(d):
    pairs, scales, samples = d.pick(8, 16), d.pick(48, 64), d.pick(2**15, 2**16, 2**17)

    def coherence(first, second):
        scaled = jnp.geomspace(2, 2048, scales)[:, None] * 2 * jnp.pi * jnp.fft.fftfreq(samples)
        morlet = jnp.exp(-0.5 * (scaled - 6) ** 2) * (scaled > 0)

        def filtered(x, response):
            return jnp.fft.ifft(jnp.fft.fft(x) * response)

        x, y = filtered(first, morlet), filtered(second, morlet)
        smooth = functools.partial(filtered, response=jnp.exp(-0.5 * scaled**2))
        cross = smooth(x * y.conj())
        return power(cross) / (smooth(power(x)).real * smooth(power(y)).real), jnp.angle(cross)

    series = d.array((pairs, samples), "data")
    return jax.vmap(coherence), series, series


@family("science")
def ptychography(d):
    n, positions, width = d.pick(2048, 4096), d.pick(2048, 4096), d.pick(128, 256)

    def misfit(specimen, probe, corners, intensities):
        patches = jax.vmap(lambda corner: lax.dynamic_slice(specimen, corner, probe.shape))(corners)
        far_field = jnp.fft.fftshift(jnp.fft.fft2(patches * probe, norm="ortho"), (1, 2))
        return jnp.mean((jnp.sqrt(power(far_field) + 1e-9) - jnp.sqrt(intensities)) ** 2)

    unknowns = d.array((n, n), dtype=jnp.complex64), d.array((width, width), dtype=jnp.complex64)
    corners = d.array((positions, 2), "data", dtype=jnp.int32)
    patterns = d.array((positions, width, width), "data")
    return jax.value_and_grad(misfit, (0, 1)), *unknowns, corners, patterns


@family("science")
def filtered_back_projection(d):
    slices, angles, n = d.pick(8, 16), d.pick(180, 360), d.pick(256, 512)

    def reconstruct(sinogram):
        ramp = jnp.fft.rfftfreq(2 * n)
        filtered = jnp.fft.irfft(jnp.fft.rfft(sinogram, 2 * n) * ramp)[:, :n]
        axis = jnp.arange(n) - n / 2

        def smear(projection, angle):
            detector = axis[:, None] * jnp.cos(angle) + axis * jnp.sin(angle)
            return jnp.interp(detector, axis, projection, left=0, right=0)

        return jax.vmap(smear)(filtered, jnp.linspace(0, jnp.pi, angles, endpoint=False)).mean(0)

    return jax.vmap(reconstruct), d.array((slices, angles, n), "data")


@family("science")
def compressed_sensing_mri(d):
    coils, frames, n = d.pick(16, 32), d.pick(24, 48), d.pick(256, 384)

    def reconstruct(measured, sensitivities, sampled):
        def fista(i, state):
            image, ahead = state
            error = sampled * (jnp.fft.fft2(sensitivities * ahead, norm="ortho") - measured)
            ahead -= (sensitivities.conj() * jnp.fft.ifft2(error, norm="ortho")).sum(0)
            sparse = soft_threshold(jnp.fft.fft(ahead, axis=0), 0.01)
            better = jnp.fft.ifft(sparse, axis=0)
            return better, better + i / (i + 3) * (better - image)

        return lax.fori_loop(0, 50, fista, (jnp.zeros((frames, n, n), jnp.complex64),) * 2)[0]

    measured = d.array((coils, frames, n, n), "data", dtype=jnp.complex64)
    sensitivities = d.array((coils, 1, n, n), "data", dtype=jnp.complex64)
    return reconstruct, measured, sensitivities, d.array((frames, n, 1), dtype=bool)


@family("science")
def richardson_lucy(d):
    depth, n = d.pick(64, 96), d.pick(480, 992)

    def deconvolve(stack, point_spread):
        def step(estimate):
            ratio = stack / (signal.fftconvolve(estimate, point_spread, "same") + 1e-6)
            return estimate * signal.fftconvolve(ratio, jnp.flip(point_spread), "same")

        return repeat(step, jnp.full_like(stack, stack.mean()), 30)

    return deconvolve, d.array((depth, n, n), None, "data"), d.array((33, 33, 33))


@family("science")
def spherical_harmonic_spectrum(d):
    maps, degrees = d.pick(32, 64, 128), d.pick(256, 512)

    def analyse(skies, legendre, quadrature, beam):
        rings = jnp.fft.rfft(skies)[..., :degrees] * quadrature[:, None]
        coefficients = jnp.einsum("btm,lmt->blm", rings, legendre)
        spectrum = power(coefficients).sum(-1) / (jnp.arange(degrees) + 0.5)
        smoothed = jnp.einsum("blm,lmt->btm", coefficients * beam[:, None], legendre)
        return spectrum, jnp.fft.irfft(smoothed, 4 * degrees)

    skies = d.array((maps, 2 * degrees, 4 * degrees), "data")
    legendre = d.array((degrees, degrees, 2 * degrees), None, "model")
    return analyse, skies, legendre, d.array((2 * degrees,)), d.array((degrees,))


@family("science")
def kalman_likelihood(d):
    series, steps, states, sensors = d.pick(512, 1024), d.pick(256, 512), d.pick(32, 64), 16

    def log_likelihood(model, readings):
        transition, emission = model

        def step(belief, reading):
            mean = transition @ belief[0]
            covariance = transition @ belief[1] @ transition.T + 0.1 * jnp.eye(states)
            spread = emission @ covariance @ emission.T + jnp.diag(jnp.exp(reading[1]))
            gain = linalg.cho_solve(linalg.cho_factor(spread), emission @ covariance).T
            score = stats.multivariate_normal.logpdf(reading[0], emission @ mean, spread)
            mean += gain @ (reading[0] - emission @ mean)
            return (mean, covariance - gain @ spread @ gain.T), score

        return lax.scan(step, (jnp.zeros(states), jnp.eye(states)), readings)[1].sum()

    gradient = jax.grad(lambda *args: jax.vmap(log_likelihood, (None, 0))(*args).mean())
    model = d.array((states, states)), d.array((sensors, states))
    return gradient, model, d.array((series, steps, 2, sensors), "data")


@family("science")
def bootstrap_particle_filter(d):
    count, states = d.pick(2**21, 2**22), d.pick(16, 40)

    def track(cloud, observations, seed):
        def step(x, inputs):
            observed, (noise_key, offset_key) = inputs
            drift = (jnp.roll(x, -1, 1) - jnp.roll(x, 2, 1)) * jnp.roll(x, 1, 1) - x + 8
            x = x + 0.01 * drift + 0.1 * jax.random.normal(noise_key, x.shape)
            weights = jax.nn.softmax(stats.norm.logpdf(observed, x[:, ::2]).sum(1))
            strata = (jnp.arange(count) + jax.random.uniform(offset_key)) / count
            return x[jnp.searchsorted(jnp.cumsum(weights), strata)], weights @ x

        return lax.scan(
            step, cloud, (observations, jax.random.split(jax.random.key(seed), (100, 2)))
        )

    return track, d.array((count, states), "data"), d.array((100, states // 2)), seed(d)


@family("science")
def hamiltonian_monte_carlo(d):
    chains, rows, features = d.pick(256, 512), d.pick(2**17, 2**18), d.pick(128, 256)

    def chain(start, seed, design, counts):
        def potential(beta):
            return beta @ beta / 2 - stats.poisson.logpmf(counts, jnp.exp(design @ beta)).sum()

        def leapfrog(state):
            middle = state[0] + 0.005 * state[1]
            momentum = state[1] - 0.01 * jax.grad(potential)(middle)
            return middle + 0.005 * momentum, momentum

        def transition(q, keys):
            p = jax.random.normal(keys[0], q.shape)
            proposal, final = repeat(leapfrog, (q, p), 16)
            gain = potential(q) - potential(proposal) + (p @ p - final @ final) / 2
            return (jnp.where(jnp.log(jax.random.uniform(keys[1])) < gain, proposal, q),) * 2

        return lax.scan(transition, start, jax.random.split(jax.random.key(seed), (500, 2)))[1]

    starts = d.array((chains, features), "data"), d.array((chains,), "data", dtype=jnp.uint32)
    data = d.array((rows, features), "model"), d.array((rows,), "model")
    return jax.vmap(chain, (0, 0, None, None)), *starts, *data


@family("science")
def baum_welch(d):
    sequences, length, states, symbols = d.pick(2048, 4096), d.pick(64, 128), d.pick(16, 32), 64

    def combine(first, second):
        product = first @ second
        return product / product.sum((-2, -1), keepdims=True)

    def reestimate(transition, emission, observed):
        steps = transition * emission[observed][:, :, None]
        forward = lax.associative_scan(combine, steps, axis=1).sum(-2)
        backward = lax.associative_scan(combine, steps.mT, reverse=True, axis=1).sum(-2)
        joint = forward[:, :-2, :, None] * steps[:, 1:-1] * backward[:, 2:, None]
        joint /= joint.sum((-2, -1), keepdims=True)
        emitted = jnp.zeros_like(emission).at[observed[:, 1:-1]].add(joint.sum(-2))
        moves = joint.sum((0, 1))
        return moves / moves.sum(1, keepdims=True), emitted / emitted.sum(0)

    observed = d.array((sequences, length), "data", dtype=jnp.int32)
    return reestimate, d.array((states, states)), d.array((symbols, states)), observed


@family("science")
def permutation_rank_test(d):
    genes, subjects, permutations = d.pick(2**14, 2**15), d.pick(1024, 2048), d.pick(4096, 8192)

    def adjusted_p_values(expression, treated, seed):
        ranks = jnp.argsort(jnp.argsort(expression, axis=1), axis=1) - (subjects - 1) / 2
        keys = jax.random.split(jax.random.key(seed), permutations)
        shuffled = jax.vmap(jax.random.permutation, (0, None))(keys, treated)
        observed, null = jnp.abs(ranks @ treated), jnp.abs(ranks @ shuffled.T)
        order = jnp.argsort(observed)
        step_down = (lax.cummax(null[order], axis=0) >= observed[order, None]).mean(1)
        return jnp.zeros(genes).at[order].set(lax.cummax(step_down, reverse=True))

    return adjusted_p_values, d.array((genes, subjects), "data"), d.array((subjects,)), seed(d)


@family("science")
def sinkhorn_gradient_flow(d):
    n, dimensions = d.pick(16384, 24576, 32768), d.pick(3, 64)

    def transport_cost(source, target):
        cost = squared_distances(source, target) / 0.05

        @jax.checkpoint
        def balance(potentials, _):
            f = -special.logsumexp(potentials[1] - cost, axis=1, b=1 / n)
            return (f, -special.logsumexp(f[:, None] - cost, axis=0, b=1 / n)), None

        (f, g), _ = lax.scan(balance, (jnp.zeros(n),) * 2, length=40)
        return 0.05 * (f.mean() + g.mean())

    clouds = d.array((n, dimensions), "data"), d.array((n, dimensions), "model")
    return jax.value_and_grad(transport_cost), *clouds


@family("science")
def robust_low_rank_recovery(d):
    pixels, frames = d.pick(2**16, 2**17, 2**18), d.pick(256, 512)

    def separate(video):
        def step(state):
            _, sparse, dual, _ = state
            u, s, vt = jnp.linalg.svd(video - sparse + dual, full_matrices=False)
            low_rank = (u * soft_threshold(s, 1.0)) @ vt
            sparse = soft_threshold(video - low_rank + dual, pixels**-0.5)
            residual = video - low_rank - sparse
            return low_rank, sparse, dual + residual, jnp.linalg.norm(residual)

        zeros = jnp.zeros_like(video)
        return lax.while_loop(lambda state: state[3] > 1e-3, step, (zeros, zeros, zeros, 1.0))[:2]

    return separate, d.array((pixels, frames), "data")


@family("science")
def levenberg_marquardt_spectra(d):
    spectra, bins, lines = d.pick(4096, 8192), d.pick(1024, 2048), d.pick(4, 8)

    def fit(guess, measured):
        def residual(parameters):
            height, centre, width = parameters.reshape(3, lines, 1)
            return (height / (1 + ((jnp.arange(bins) - centre) / width) ** 2)).sum(0) - measured

        def step(state):
            parameters, damping = state
            error, jacobian = residual(parameters), jax.jacfwd(residual)(parameters)
            curvature = jacobian.T @ jacobian + damping * jnp.eye(3 * lines)
            trial = parameters - jnp.linalg.solve(curvature, jacobian.T @ error)
            improved = jnp.sum(residual(trial) ** 2) < error @ error
            return lax.cond(
                improved, lambda: (trial, damping / 3), lambda: (parameters, damping * 2)
            )

        return repeat(step, (guess, 1.0), 25)[0]

    return jax.vmap(fit), d.array((spectra, 3 * lines), "data"), d.array((spectra, bins), "data")


@family("science")
def lbfgs_total_variation(d):
    n, history = d.pick(2048, 4096), d.pick(8, 16)

    def restore(noisy):
        def objective(x):
            variation = jnp.sqrt(central(x, 0) ** 2 + central(x, 1) ** 2 + 1e-4)
            return jnp.sum((x - noisy) ** 2 + 0.2 * variation)

        def step(state):
            x, g, moves, changes = state
            rho = 1 / ((moves * changes).sum((1, 2)) + 1e-12)

            def project(q, pair):
                alpha = pair[2] * jnp.vdot(pair[0], q)
                return q - alpha * pair[1], alpha

            def correct(r, pair):
                return r + pair[0] * (pair[3] - pair[2] * jnp.vdot(pair[1], r)), None

            q, alphas = lax.scan(project, g, (moves, changes, rho))
            move = -lax.scan(correct, 0.1 * q, (moves, changes, rho, alphas), reverse=True)[0]
            new = jax.grad(objective)(x + move)
            moves = jnp.concatenate([move[None], moves[:-1]])
            return x + move, new, moves, jnp.concatenate([(new - g)[None], changes[:-1]])

        empty = jnp.zeros((history, n, n))
        return repeat(step, (noisy, jax.grad(objective)(noisy), empty, empty), 60)[0]

    return restore, d.array((n, n), "data", "model")


@family("science")
def tensor_alternating_least_squares(d):
    n, rank = d.pick(768, 1024, 1280), d.pick(64, 128, 256)

    def decompose(tensor, factors):
        def solve(contraction, first, second):
            gram = (first.T @ first) * (second.T @ second)
            return jnp.einsum(contraction, tensor, first, second) @ jnp.linalg.pinv(
                gram, hermitian=True
            )

        def sweep(factors):
            a = solve("ijk,jr,kr->ir", factors[1], factors[2])
            b = solve("ijk,ir,kr->jr", a, factors[2])
            return a, b, solve("ijk,ir,jr->kr", a, b)

        factors = repeat(sweep, factors, 20)
        return factors, jnp.linalg.norm(tensor - jnp.einsum("ir,jr,kr->ijk", *factors))

    return decompose, d.array((n, n, n), "data", "model"), (d.array((n, rank)),) * 3


@family("science")
def boundary_element_acoustics(d):
    panels, sources, listeners = d.pick(4096, 8192, 12288), d.pick(64, 256), 2**14

    def single_layer(x, y):
        distance = jnp.linalg.norm(x[:, None] - y, axis=-1) + 1e-3
        return jnp.exp(20j * distance) / (4 * jnp.pi * distance)

    def sound_level(centres, areas, speakers, microphones):
        density = jnp.linalg.solve(
            single_layer(centres, centres) * areas, -single_layer(centres, speakers)
        )
        scattered = (single_layer(microphones, centres) * areas) @ density
        return 10 * jnp.log10(power(scattered + single_layer(microphones, speakers)))

    surface = d.array((panels, 3)), d.array((panels,))
    return sound_level, *surface, d.array((sources, 3), "model"), d.array((listeners, 3), "data")
