"""Distributed linear and kernel bandits, transcribed from their pseudo-code. Kernel matrices are not padded."""

from math import inf, log, log1p, sqrt

import numpy as np
from numba.extending import overload, register_jitable

from tests.reference.draws import draw_normal, draw_uniform

SHARED, INDEPENDENT, DIS, ASYNC, FED = range(5)
"""The variants of `run_linear`: OneLinUCB, NLinUCB, DisLinUCB, AsyncLinUCB and FedLinUCB."""
TIE_MARGIN = 1e-6


def draw_integer(source, purpose, time, limit):
    return source.bits(purpose, time, 0, 0)[0] % limit


@overload(draw_integer, inline="always")
def _draw_integer_from_generator(source, purpose, time, limit):
    return lambda source, purpose, time, limit: int(source.random() * limit)


def draw_coordinate(source, time, index, size):
    """Return the uniform for one of the `size` coordinates of an offer. Each half uses one word of the draws."""
    word, address = divmod(index, size - size // 2)
    return min(((source.bits("arms", time, 0, address)[word] >> 1) + 0.5) / 2**31, 1 - 2**-24)


@overload(draw_coordinate, inline="always")
def _draw_coordinate_from_generator(source, time, index, size):
    return lambda source, time, index, size: source.random()


@register_jitable
def compute_log_det(matrix):
    return 2 * np.log(np.diag(np.linalg.cholesky(matrix))).sum()


def run_linear(
    source, variant, theta, num_arms, noise, client_count, horizon, alpha, ridge, threshold, download_threshold
):
    """Simulate `variant` on arms in a cube. Return the pulls per client, the regret, the messages and the choices."""
    dim, model_count = len(theta), 1 if variant == SHARED else client_count
    server, server_b = ridge * np.eye(dim), np.zeros(dim)
    # Each client has V and b for the samples that it shares with the server, that are unsent, and that it lacks.
    base, base_b = np.zeros((model_count, dim, dim)), np.zeros((model_count, dim))
    unsent, unsent_b = np.zeros((model_count, dim, dim)), np.zeros((model_count, dim))
    missing, missing_b = np.zeros((model_count, dim, dim)), np.zeros((model_count, dim))
    inverse, weights = np.zeros((model_count, dim, dim)), np.zeros((model_count, dim))
    unsent_counts, gains = np.zeros(model_count), np.zeros(model_count)
    for j in range(model_count):
        base[j], inverse[j] = server, np.eye(dim) / ridge
    frozen, frozen_weights = (inverse.copy(), weights.copy()) if variant == FED else (inverse, weights)
    pulls, choices, regret, messages = np.zeros(client_count), np.zeros(horizon, np.int64), 0.0, 0
    arms, means, scores, solved = np.zeros((num_arms, dim)), np.zeros(num_arms), np.zeros(num_arms), np.zeros(dim)
    half_side = 1 / sqrt(dim)

    for t in range(horizon):
        client = draw_integer(source, "arrival", t, client_count)
        i = 0 if variant == SHARED else client
        for k in range(num_arms):
            mean = predicted = variance = 0.0
            for a in range(dim):
                arms[k, a] = (2 * draw_coordinate(source, t, k * dim + a, arms.size) - 1) * half_side
            for a in range(dim):
                half_row = 0.5 * frozen[i, a, a] * arms[k, a]  # The matrix is symmetric.
                for b in range(a):
                    half_row += frozen[i, a, b] * arms[k, b]
                mean += theta[a] * arms[k, a]
                predicted += frozen_weights[i, a] * arms[k, a]
                variance += 2 * half_row * arms[k, a]
            means[k], scores[k] = mean, predicted + alpha * sqrt(variance)
        max_score, k = scores.max(), 0
        while scores[k] < max_score - TIE_MARGIN * abs(max_score):
            k += 1
        reward = means[k] + noise * draw_normal(source, "noise", t, 0, 0)
        pulls[client], choices[t], regret = pulls[client] + 1, k, regret + means.max() - means[k]

        variance, error = 0.0, reward
        for a in range(dim):
            total = 0.0
            for b in range(dim):
                total += inverse[i, a, b] * arms[k, b]
            solved[a], variance, error = total, variance + total * arms[k, a], error - weights[i, a] * arms[k, a]
        for a in range(dim):
            step_size = solved[a] / (1 + variance)
            weights[i, a] += step_size * error
            unsent_b[i, a] += reward * arms[k, a]
            for b in range(dim):
                inverse[i, a, b] -= step_size * solved[b]
                unsent[i, a, b] += arms[k, a] * arms[k, b]
        gains[i], unsent_counts[i] = gains[i] + log1p(variance), unsent_counts[i] + 1

        messages += (client_count + 1) * (variant == SHARED)
        if variant == DIS and unsent_counts[i] * gains[i] > threshold:
            server, server_b = server + unsent.sum(axis=0), server_b + unsent_b.sum(axis=0)
            unsent[:], unsent_b[:], unsent_counts[:], gains[:] = 0, 0, 0, 0
            inverse[:] = np.linalg.inv(server)
            weights[:] = inverse[0] @ server_b
            messages += 2 * client_count
        elif variant == FED and gains[i] > log1p(threshold):
            server, server_b = server + unsent[i], server_b + unsent_b[i]
            unsent[i], unsent_b[i], gains[i] = 0, 0, 0
            frozen[i] = inverse[i] = np.linalg.inv(server)
            frozen_weights[i] = weights[i] = inverse[i] @ server_b
            messages += 2
        elif variant == ASYNC and gains[i] > log(threshold):
            server, server_b = server + unsent[i], server_b + unsent_b[i]
            base[i], base_b[i] = base[i] + unsent[i], base_b[i] + unsent_b[i]
            for j in range(client_count):
                if j != i:
                    missing[j], missing_b[j] = missing[j] + unsent[i], missing_b[j] + unsent_b[i]
            unsent[i], unsent_b[i], gains[i], server_log_det = 0, 0, 0, compute_log_det(server)
            messages += 1
            for j in range(client_count):
                if server_log_det - compute_log_det(server - missing[j]) > log(download_threshold):
                    base[j], base_b[j] = base[j] + missing[j], base_b[j] + missing_b[j]
                    missing[j], missing_b[j], inverse[j] = 0, 0, np.linalg.inv(base[j] + unsent[j])
                    weights[j] = inverse[j] @ (base_b[j] + unsent_b[j])
                    gains[j] = compute_log_det(base[j] + unsent[j]) - compute_log_det(base[j])
                    messages += 1
    return pulls, regret, messages, choices


class RoundSequence:
    """The active client, arms, mean rewards and noise of every round, and a record of the choices made on them."""

    def __init__(self, clients, arms, means, noise):
        self.clients, self.arms, self.means, self.noise = clients, arms, means, noise
        self.choices, self.predictions, self.regret = [], [], 0.0

    @classmethod
    def draw_cosine(cls, generator, horizon, clients, dim, num_arms, noise):
        arms = generator.normal(size=(horizon, num_arms, dim))
        arms *= (generator.random((horizon, num_arms)) ** (1 / dim) / np.linalg.norm(arms, axis=2))[..., None]
        theta = generator.normal(size=dim)
        means = np.cos(3 * arms @ theta / np.linalg.norm(theta))
        return cls(generator.integers(clients, size=horizon), arms, means, generator.normal(0, noise, horizon))

    def pull_best_arm(self, t, means, variances, alpha):
        """Pull the arm with the largest upper bound in round `t`. Return the arm, its reward and its variance."""
        scores = means + alpha * np.sqrt(variances)
        k = int(np.argmax(scores >= scores.max() - TIE_MARGIN * abs(scores.max())))
        self.choices.append(k)
        self.predictions.append((means[k], variances[k]))
        self.regret += self.means[t].max() - self.means[t, k]
        return self.arms[t, k], self.means[t, k] + self.noise[t], variances[k]


def compute_gaussian_kernel(left, right, gamma=1.0):
    """Return the Gaussian kernel matrix between the rows of `left` and `right`."""
    squares = (left * left).sum(1)[:, None] + (right * right).sum(1)[None] - 2 * left @ right.T
    return np.exp(-gamma * squares)


def run_exact_kernel(rounds, threshold, alpha=1.0, ridge=1.0, buffer=inf):
    """Simulate DisKernelUCB with a full solve in every round. Return the numbers of syncs and of shared samples."""
    shared, unsent, gains, sync_count = [], {}, {}, 0
    for t, client in enumerate(rounds.clients):
        local = unsent.setdefault(client, [])
        points = np.reshape([x for x, _ in shared + local], (-1, rounds.arms.shape[2]))
        cross = compute_gaussian_kernel(rounds.arms[t], points)
        solved = np.linalg.solve(compute_gaussian_kernel(points, points) + ridge * np.eye(len(points)), cross.T).T
        means, variances = solved @ [y for _, y in shared + local], (1 - (solved * cross).sum(1)) / ridge
        x, y, variance = rounds.pull_best_arm(t, means, variances, alpha)
        local.append((x, y))
        gains[client] = gains.get(client, 0) + log1p(variance)
        if len(local) * gains[client] > threshold or len(local) >= buffer:
            shared += [sample for samples in unsent.values() for sample in samples]
            unsent, gains, sync_count = {}, {}, sync_count + 1
    return sync_count, len(shared)


class NystromModel:
    """A Nyström model: the dictionary S, a matrix that whitens K_SS, and the sums A and b."""

    def __init__(self, points, whitening, matrix, vector, ridge):
        self.points, self.whitening, self.matrix, self.vector, self.ridge = points, whitening, matrix, vector, ridge
        self.inverse = np.linalg.inv(matrix + ridge * np.eye(len(matrix)))
        self.weights = self.inverse @ vector

    @classmethod
    def empty(cls, dim, ridge):
        return cls(np.zeros((0, dim)), np.zeros((0, 0)), np.zeros((0, 0)), np.zeros(0), ridge)

    def embed(self, arms):
        return compute_gaussian_kernel(arms, self.points) @ self.whitening

    def predict(self, arms):
        z = self.embed(arms)
        return z @ self.weights, np.maximum(1 - (z * z).sum(1), 0) / self.ridge + (z @ self.inverse * z).sum(1)


def compute_inverse_root(points):
    """Return K^(-1/2) on the range of the kernel matrix K."""
    values, vectors = np.linalg.eigh(compute_gaussian_kernel(points, points))
    is_nonzero = values > 1e-11
    return vectors[:, is_nonzero] / np.sqrt(values[is_nonzero]) @ vectors[:, is_nonzero].T


def extend_symmetric_basis(model, sampled):
    """Add every sampled point, including duplicates, and transform the sums to the new basis K^(-1/2)."""
    points = np.concatenate([model.points, sampled])
    whitening = compute_inverse_root(points)
    change_of_basis = model.whitening @ compute_gaussian_kernel(model.points, points) @ whitening
    return points, whitening, change_of_basis.T @ model.matrix @ change_of_basis, change_of_basis.T @ model.vector


def create_cholesky_extender(tolerance=1e-3, capacity=inf):
    """Return a function that extends a Cholesky basis and skips near-duplicates, which is fast in NumPy."""

    def extend_basis(model, sampled):
        points, whitening = model.points, model.whitening
        for x in sampled:
            z = compute_gaussian_kernel(x[None], points)[0] @ whitening
            if 1 - z @ z > tolerance and len(points) < capacity:
                extended = np.zeros((len(z) + 1, len(z) + 1))
                extended[:-1, :-1], extended[:, -1] = whitening, np.append(-whitening @ z, 1) / sqrt(1 - z @ z)
                points, whitening = np.concatenate([points, x[None]]), extended
        old_size, new_size = len(model.points), len(points)
        matrix, vector = np.zeros((new_size, new_size)), np.zeros(new_size)
        matrix[:old_size, :old_size], vector[:old_size] = model.matrix, model.vector
        return points, whitening, matrix, vector

    return extend_basis


def run_async_kernel(rounds, uniforms, extend_basis, threshold, oversampling, alpha=1.0, ridge=1.0, buffer=inf):
    """Simulate Async-KernelUCB with a model copy per client. Return the dictionary sizes before and after each sync."""
    server = empty = NystromModel.empty(rounds.arms.shape[2], ridge)
    copies, buffers, variance_sums, sizes = {}, {}, {}, []
    for t, client in enumerate(rounds.clients):
        x, y, variance = rounds.pull_best_arm(t, *copies.get(client, empty).predict(rounds.arms[t]), alpha)
        buffers.setdefault(client, []).append((x, y, uniforms[t]))
        variance_sums[client] = variance_sums.get(client, 0) + variance
        if variance_sums[client] > threshold or len(buffers[client]) >= buffer:
            arms, rewards, draws = map(np.array, zip(*buffers.pop(client), strict=True))
            points, whitening, matrix, vector = extend_basis(
                server, arms[draws < oversampling * server.predict(arms)[1]]
            )
            z = compute_gaussian_kernel(arms, points) @ whitening
            sizes.append((len(server.points), len(points)))
            copies[client] = server = NystromModel(points, whitening, matrix + z.T @ z, vector + rewards @ z, ridge)
            variance_sums[client] = 0
    return sizes


def run_approx_dis_kernel(rounds, source, extend_basis, threshold, oversampling, alpha=1.0, ridge=1.0):
    """Simulate Approx-DisKernelUCB. Return the numbers of sampled points and of dictionary points in each sync."""
    shared = empty = NystromModel.empty(rounds.arms.shape[2], ridge)
    models, variance_sums, history, sizes = {}, {}, [], []
    for t, client in enumerate(rounds.clients):
        local = models.get(client, shared)
        x, y, _ = rounds.pull_best_arm(t, *local.predict(rounds.arms[t]), alpha)
        (z,), variance_sums[client] = local.embed(x[None]), variance_sums.get(client, 0) + shared.predict(x[None])[1][0]
        models[client] = NystromModel(
            local.points, local.whitening, local.matrix + np.outer(z, z), local.vector + y * z, ridge
        )
        history.append((x, y))
        if variance_sums[client] > threshold:
            arms, rewards = map(np.array, zip(*history, strict=True))
            variances = shared.predict(arms)[1]
            sampled = [s for s in range(t + 1) if draw_uniform(source, "keep", t, 0, s) < oversampling * variances[s]]
            points, whitening, *_ = extend_basis(
                empty, arms[sorted(sampled, key=lambda s: draw_uniform(source, "order", t, 0, s))]
            )
            z = compute_gaussian_kernel(arms, points) @ whitening
            shared, models, variance_sums = NystromModel(points, whitening, z.T @ z, rewards @ z, ridge), {}, {}
            sizes.append((len(sampled), len(points)))
    return sizes
