"""The solvers as someone who knows Numba would write them: the whole time loop compiled, serial or parallel.

Inner loops run over rows from 0, which is what Numba vectorises. Periodic sides are halos or slices, and a
red-black sweep visits only its own points. Each function gives one that runs the job and returns its results.
"""

import numba
import numpy as np
import solvers
from numba import prange
from solvers import boltzmann, multigrid, reaction

f4 = np.float32


def heat(solver, jit):
    @jit
    def run(u, v, steps, rate):
        n = len(u)
        for _ in range(steps):
            for y in prange(1, n - 1):
                up, row, down, out = u[y - 1], u[y], u[y + 1], v[y]
                for x in range(n - 2):
                    around = row[x] + row[x + 2] + up[x + 1] + down[x + 1]
                    out[x + 1] = row[x + 1] + rate * (around - f4(4) * row[x + 1])
            u, v = v, u
        return u

    u, v = solver.start(), solver.start()
    return lambda: [run(u, v, solver.steps, solver.rate)]


def waves(solver, jit):
    @jit
    def run(stiffness, damping, pulse, sources, sensors, dt):
        n = len(damping)
        p, vx, vy = np.zeros((n, n), f4), np.zeros((n, n), f4), np.zeros((n, n), f4)
        traces, flat = np.empty((len(pulse), len(sensors)), f4), p.reshape(-1)
        for step in range(len(pulse)):
            for y in prange(n):
                row, d, u, v = p[y], damping[y], vx[y], vy[y]
                for x in range(n - 1):
                    u[x] = d[x] * (u[x] - dt * (row[x + 1] - row[x]))
                if y + 1 < n:
                    below = p[y + 1]
                    for x in range(n):
                        v[x] = d[x] * (v[x] - dt * (below[x] - row[x]))
            for y in prange(1, n):
                row, d, k, u, v, above = (
                    p[y, 1:],
                    damping[y, 1:],
                    stiffness[y, 1:],
                    vx[y],
                    vy[y, 1:],
                    vy[y - 1, 1:],
                )
                for x in range(n - 1):
                    row[x] = d[x] * (row[x] - dt * k[x] * (u[x + 1] - u[x] + v[x] - above[x]))
            for i in sources:
                flat[i] += pulse[step]
            for s in range(len(sensors)):
                traces[step, s] = flat[sensors[s]]
        return traces, p

    inputs = solver.inputs().values()
    return lambda: run(*inputs, solver.dt)


def elastic(solver, jit):
    @jit
    def run(lightness, lambda_, mu, damping, pulse, sources, sensors, dt):
        n = len(damping)
        f, dose = np.zeros((9, n, n, n), f4), np.zeros(n**3, f4)
        vx, vy, vz, xx, yy, zz, xy, xz, yz = f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7], f[8]
        a, b, c = xx.reshape(-1), yy.reshape(-1), zz.reshape(-1)
        traces = np.empty((len(pulse), len(sensors)), f4)
        for step in range(len(pulse)):
            # One loop for each field: with all in one, LLVM gives up on telling the arrays apart.
            for z in prange(1, n - 1):
                for y in range(1, n - 1):
                    k, d = lightness[z, y], damping[z, y]
                    for x in range(1, n - 1):
                        pull = xx[z, y, x + 1] - xx[z, y, x] + xy[z, y, x] - xy[z, y - 1, x]
                        vx[z, y, x] = d[x] * (
                            vx[z, y, x] + dt * k[x] * (pull + xz[z, y, x] - xz[z - 1, y, x])
                        )
                    for x in range(1, n - 1):
                        pull = xy[z, y, x] - xy[z, y, x - 1] + yy[z, y + 1, x] - yy[z, y, x]
                        vy[z, y, x] = d[x] * (
                            vy[z, y, x] + dt * k[x] * (pull + yz[z, y, x] - yz[z - 1, y, x])
                        )
                    for x in range(1, n - 1):
                        pull = xz[z, y, x] - xz[z, y, x - 1] + yz[z, y, x] - yz[z, y - 1, x]
                        vz[z, y, x] = d[x] * (
                            vz[z, y, x] + dt * k[x] * (pull + zz[z + 1, y, x] - zz[z, y, x])
                        )
            for z in prange(1, n - 1):
                for y in range(1, n - 1):
                    m, d = mu[z, y], damping[z, y]
                    for x in range(1, n - 1):
                        ex, ey = vx[z, y, x] - vx[z, y, x - 1], vy[z, y, x] - vy[z, y - 1, x]
                        ez = vz[z, y, x] - vz[z - 1, y, x]
                        swell, twice, keep = dt * lambda_[z, y, x] * (ex + ey + ez), f4(2) * dt * m[x], d[x]
                        xx[z, y, x] = keep * (xx[z, y, x] + swell + twice * ex)
                        yy[z, y, x] = keep * (yy[z, y, x] + swell + twice * ey)
                        zz[z, y, x] = keep * (zz[z, y, x] + swell + twice * ez)
                    for x in range(1, n - 1):
                        turn = vx[z, y + 1, x] - vx[z, y, x] + vy[z, y, x + 1] - vy[z, y, x]
                        xy[z, y, x] = d[x] * (xy[z, y, x] + dt * m[x] * turn)
                    for x in range(1, n - 1):
                        turn = vx[z + 1, y, x] - vx[z, y, x] + vz[z, y, x + 1] - vz[z, y, x]
                        xz[z, y, x] = d[x] * (xz[z, y, x] + dt * m[x] * turn)
                    for x in range(1, n - 1):
                        turn = vy[z + 1, y, x] - vy[z, y, x] + vz[z, y + 1, x] - vz[z, y, x]
                        yz[z, y, x] = d[x] * (yz[z, y, x] + dt * m[x] * turn)
            for i in sources:
                a[i] += pulse[step]
                b[i] += pulse[step]
                c[i] += pulse[step]
            for s in range(len(sensors)):
                traces[step, s] = -(a[sensors[s]] + b[sensors[s]] + c[sensors[s]]) / f4(3)
            for j in prange(n**3):
                pressure = (a[j] + b[j] + c[j]) / f4(3)
                dose[j] += pressure * pressure
        return traces, dose.reshape(n, n, n)

    inputs = solver.inputs().values()
    return lambda: run(*inputs, f4(solver.dt))


def conjugate_gradients(solver, jit):
    @jit
    def run(b, most, accuracy):
        n = len(b)
        x, r, q, p = np.zeros((n, n), f4), b.copy(), np.empty((n, n), f4), np.zeros((n + 2, n + 2), f4)
        p[1:-1, 1:-1] = b
        residual = (b * b).sum()
        limit = accuracy * accuracy * residual
        for _ in range(most):
            curvature, remaining = f4(0), f4(0)
            for y in prange(n):
                up, row, down, out = p[y], p[y + 1], p[y + 2], q[y]
                for i in range(n):
                    out[i] = f4(4) * row[i + 1] - row[i] - row[i + 2] - up[i + 1] - down[i + 1]
                    curvature += out[i] * row[i + 1]
            alpha = residual / curvature
            for y in prange(n):
                for i in range(n):
                    x[y, i] += alpha * p[y + 1, i + 1]
                    r[y, i] -= alpha * q[y, i]
                    remaining += r[y, i] * r[y, i]
            if remaining <= limit:
                break
            beta, residual = remaining / residual, remaining
            for y in prange(n):
                for i in range(n):
                    p[y + 1, i + 1] = r[y, i] + beta * p[y + 1, i + 1]
        return x

    b = solver.right_side()
    return lambda: [run(b, solver.iterations, solver.accuracy)]


def v_cycles(solver, jit):
    @jit
    def smooth(u, f):
        n = len(u)
        for sweep in range(2 * multigrid.SWEEPS):
            for y in prange(1, n - 1):
                up, row, down, given = u[y - 1], u[y], u[y + 1], f[y]
                for x in range(1 + (y + 1 + sweep) % 2, n - 1, 2):
                    i = np.uint64(x)  # which cannot be negative, and so needs no wrapping
                    row[i] = f4(0.25) * (
                        row[i - np.uint64(1)] + row[i + np.uint64(1)] + up[i] + down[i] + given[i]
                    )

    @jit
    def coarsen(u, f, r, coarse):
        for y in prange(1, len(u) - 1):
            up, row, down, given, out = u[y - 1], u[y], u[y + 1], f[y], r[y]
            for x in range(len(u) - 2):
                out[x + 1] = given[x + 1] + row[x] + row[x + 2] + up[x + 1] + down[x + 1] - f4(4) * row[x + 1]
        for y in prange(1, len(coarse) - 1):
            a, b, c, out = r[2 * y - 1], r[2 * y], r[2 * y + 1], coarse[y]
            for x in range(len(coarse) - 2):
                sides = b[2 * x + 1] + b[2 * x + 3] + a[2 * x + 2] + c[2 * x + 2]
                corners = a[2 * x + 1] + a[2 * x + 3] + c[2 * x + 1] + c[2 * x + 3]
                out[x + 1] = b[2 * x + 2] + f4(0.5) * sides + f4(0.25) * corners

    @jit
    def correct(coarse, fine):
        for y in prange(1, len(fine) - 1):
            a, b, out = coarse[y // 2], coarse[(y + 1) // 2], fine[y]
            for x in range(len(coarse) - 1):
                out[2 * x] += f4(0.5) * (a[x] + b[x])
                out[2 * x + 1] += f4(0.25) * (a[x] + a[x + 1] + b[x] + b[x + 1])

    @numba.njit
    def run(u, f, r, cycles):
        u[0][:] = 0
        for _ in range(cycles):
            for level in range(len(u) - 1):
                smooth(u[level], f[level])
                coarsen(u[level], f[level], r[level], f[level + 1])
                u[level + 1][:] = 0
            smooth(u[-1], f[-1])
            for level in range(len(u) - 2, -1, -1):
                correct(u[level + 1], u[level])
                smooth(u[level], f[level])
        return u[0]

    u, f, r = (tuple(np.zeros((n, n), f4) for n in solver.sides) for _ in range(3))
    f[0][:] = solver.right_side()
    return lambda: [run(u, f, r, solver.cycles)]


def lattice(solver, jit):
    cx, cy, opposite = (tuple(map(int, each)) for each in (boltzmann.CX, boltzmann.CY, boltzmann.OPPOSITE))
    weights = tuple(map(f4, boltzmann.WEIGHTS))

    @jit
    def run(f, solid, steps, omega, force):
        height, width = solid.shape
        after, moments = np.empty_like(f), np.empty((height, 3, width), f4)
        for _ in range(steps):
            for y in prange(height):
                density, ux, uy, walls = moments[y, 0], moments[y, 1], moments[y, 2], solid[y]
                for x in range(width):
                    east, west = f[1, y, x] + f[5, y, x] + f[8, y, x], f[3, y, x] + f[6, y, x] + f[7, y, x]
                    north, south = f[2, y, x] + f[5, y, x] + f[6, y, x], f[4, y, x] + f[7, y, x] + f[8, y, x]
                    total = east + west + f[0, y, x] + f[2, y, x] + f[4, y, x]
                    density[x], ux[x], uy[x] = total, (east - west) / total + force, (north - south) / total
                for k in range(9):
                    here, back, out, ex, ey = (
                        f[k, y],
                        f[opposite[k], y],
                        after[k, y],
                        f4(3 * cx[k]),
                        f4(3 * cy[k]),
                    )
                    weight = weights[k]
                    for x in range(width):
                        along, speed = ex * ux[x] + ey * uy[x], ux[x] * ux[x] + uy[x] * uy[x]
                        settled = (
                            weight * density[x] * (f4(1) + along + f4(0.5) * along * along - f4(1.5) * speed)
                        )
                        relaxed, bounced = here[x] + omega * (settled - here[x]), back[x]
                        out[x] = bounced if walls[x] else relaxed
            for y in prange(height):
                for k in range(9):
                    source, out = after[k, (y + height - cy[k]) % height], f[k, y]
                    out[0], out[width - 1] = source[-cx[k]], source[(width - 1 - cx[k]) % width]
                    shifted = source[1 - cx[k] :]
                    for x in range(width - 2):
                        out[x + 1] = shifted[x]
        return f

    at_rest, solid = solver.inputs()
    return lambda: [run(at_rest.copy(), solid, solver.steps, solver.omega, solver.force)]


def gray_scott(solver, jit):
    @jit
    def run(start, frames, steps, du, dv, feed, kill):
        n = len(start)
        a, b, film = (
            np.zeros((2, n + 2, n + 2), f4),
            np.zeros((2, n + 2, n + 2), f4),
            np.empty((frames, n, n), f4),
        )
        a[0, 1:-1, 1:-1], a[1, 1:-1, 1:-1] = start[:, :, 0], start[:, :, 1]
        for frame in range(frames):
            for _ in range(steps):
                for k in range(2):
                    for i in range(n + 2):
                        a[k, 0, i], a[k, n + 1, i] = a[k, n, i], a[k, 1, i]
                        a[k, i, 0], a[k, i, n + 1] = a[k, i, n], a[k, i, 1]
                for y in prange(n):
                    u0, u1, u2, v0, v1, v2 = (
                        a[0, y],
                        a[0, y + 1],
                        a[0, y + 2],
                        a[1, y],
                        a[1, y + 1],
                        a[1, y + 2],
                    )
                    u_next, v_next = b[0, y + 1], b[1, y + 1]
                    for x in range(n):
                        u, v = u1[x + 1], v1[x + 1]
                        u_around, v_around = (
                            u1[x] + u1[x + 2] + u0[x + 1] + u2[x + 1],
                            v1[x] + v1[x + 2] + v0[x + 1] + v2[x + 1],
                        )
                        u_next[x + 1] = u + du * (u_around - f4(4) * u) + feed * (f4(1) - u) - u * v * v
                        v_next[x + 1] = v + dv * (v_around - f4(4) * v) + u * v * v - (feed + kill) * v
                a, b = b, a
            for y in range(n):
                for x in range(n):
                    film[frame, y, x] = a[1, y + 1, x + 1]
        return a[:, 1:-1, 1:-1].transpose(1, 2, 0), film

    start, rates = solver.start(), reaction.RATES[()]
    return lambda: run(
        start, solver.frames, solver.steps_per_frame, *rates["diffusion"], rates["feed"], rates["kill"]
    )


def discs(solver, jit):
    @jit
    def run(position, side, steps, stiffness, dt):
        n, length = len(position), f4(side)
        velocity, in_order = np.zeros_like(position), np.empty_like(position)
        cell, rank, starts = (
            np.empty(n, np.uint32),
            np.empty(n, np.uint32),
            np.empty(side * side + 1, np.uint32),
        )
        for _ in range(steps):
            starts[:] = 0
            for i in range(n):
                cell[i] = min(int(position[i, 1]), side - 1) * side + min(int(position[i, 0]), side - 1)
                rank[i] = starts[cell[i] + 1]
                starts[cell[i] + 1] += 1
            for c in range(side * side):
                starts[c + 1] += starts[c]
            for i in range(n):
                slot = starts[cell[i]] + rank[i]
                in_order[slot, 0], in_order[slot, 1] = position[i, 0], position[i, 1]
            for i in prange(n):
                px, py, fx, fy = position[i, 0], position[i, 1], f4(0), f4(0)
                x, y = min(int(px), side - 1), min(int(py), side - 1)
                for row in (y - 1 if y else side - 1, y, y + 1 if y + 1 < side else 0):
                    for column in (x - 1 if x else side - 1, x, x + 1 if x + 1 < side else 0):
                        for j in range(starts[row * side + column], starts[row * side + column + 1]):
                            ax, ay = px - in_order[j, 0], py - in_order[j, 1]
                            ax, ay = ax - length * np.rint(ax / length), ay - length * np.rint(ay / length)
                            overlap = max(f4(1) - ax * ax - ay * ay, f4(0))
                            fx, fy = fx + ax * overlap, fy + ay * overlap
                velocity[i, 0] += dt * stiffness * fx
                velocity[i, 1] += dt * stiffness * fy
                px, py = px + dt * velocity[i, 0], py + dt * velocity[i, 1]
                position[i, 0], position[i, 1] = (
                    px - length * np.floor(px / length),
                    py - length * np.floor(py / length),
                )
        return velocity

    start = solver.start()
    return lambda: [run(start.copy(), solver.side, solver.steps, f4(solver.stiffness), f4(solver.dt))]


def basin(solver, jit):
    """With a plane for each quantity, a rim of mirror cells, and each face's flux found once."""

    @numba.njit(inline="always", error_model="numpy", fastmath=True)
    def faces(out, h, along, aside, dye, h2, along2, aside2, dye2, gravity):
        mass, push, drag, colour = out
        for x in range(len(mass)):
            u, u2 = along[x] / h[x], along2[x] / h2[x]
            speed = max(abs(u) + np.sqrt(gravity * h[x]), abs(u2) + np.sqrt(gravity * h2[x]))
            pressure = f4(0.5) * gravity * (h[x] * h[x] + h2[x] * h2[x])
            mass[x] = along[x] + along2[x] - speed * (h2[x] - h[x])
            push[x] = along[x] * u + along2[x] * u2 + pressure - speed * (along2[x] - along[x])
            drag[x] = aside[x] * u + aside2[x] * u2 - speed * (aside2[x] - aside[x])
            colour[x] = dye[x] * u + dye2[x] * u2 - speed * (dye2[x] - dye[x])

    @jit
    def run(q, steps, gravity, rate):
        height, width = q.shape[1] - 2, q.shape[2] - 2
        across, down = np.empty((4, height, width + 1), f4), np.empty((4, height + 1, width), f4)
        h, mx, my, dye = q[0], q[1], q[2], q[3]
        for _ in range(steps):
            for k in range(4):
                sign_x, sign_y = f4(-1 if k == 1 else 1), f4(-1 if k == 2 else 1)
                for y in range(1, height + 1):
                    q[k, y, 0], q[k, y, -1] = sign_x * q[k, y, 1], sign_x * q[k, y, -2]
                for x in range(1, width + 1):
                    q[k, 0, x], q[k, -1, x] = sign_y * q[k, 1, x], sign_y * q[k, -2, x]
            for y in prange(height + 1):
                z = y + 1
                out = down[0, y], down[2, y], down[1, y], down[3, y]
                a, b, c, d = h[z, 1:], mx[z, 1:], my[z, 1:], dye[z, 1:]
                faces(out, h[y, 1:], my[y, 1:], mx[y, 1:], dye[y, 1:], a, c, b, d, gravity)
                if y < height:
                    out = across[0, y], across[1, y], across[2, y], across[3, y]
                    faces(out, h[z], mx[z], my[z], dye[z], a, b, c, d, gravity)
            for y in prange(height):
                for k in range(4):
                    row, sides, top, bottom = q[k, y + 1, 1:], across[k, y], down[k, y], down[k, y + 1]
                    for x in range(width):
                        row[x] -= f4(0.5) * rate * (sides[x + 1] - sides[x] + bottom[x] - top[x])
        return q[:, 1:-1, 1:-1].transpose(1, 2, 0)

    start = np.ascontiguousarray(np.pad(solver.start().transpose(2, 0, 1), ((0, 0), (1, 1), (1, 1))))
    return lambda: [run(start.copy(), solver.steps, solver.gravity, solver.rate)]


_PEERS = {
    solvers.Heat: heat,
    solvers.Waves: waves,
    solvers.Elastic: elastic,
    solvers.ConjugateGradients: conjugate_gradients,
    solvers.Multigrid: v_cycles,
    solvers.Boltzmann: lattice,
    solvers.Reaction: gray_scott,
    solvers.Particles: discs,
    solvers.ShallowWater: basin,
}


def compiled(solver, *, parallel):
    """With `fastmath`, which lets Numba reorder sums, though Metalloid may not."""
    return _PEERS[type(solver)](solver, numba.njit(parallel=parallel, error_model="numpy", fastmath=True))
