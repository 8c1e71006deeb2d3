"""The large jobs in PyTorch, on whichever device their arguments are."""

import torch
from torch import Tensor

_ENTRIES_A_CHUNK = 2**28


def _lagged(x: Tensor, k: int) -> Tensor:
    return torch.nn.functional.pad(x, (k, -k))


def _convolved(response: Tensor, signal: Tensor) -> Tensor:
    n = signal.shape[-1]
    spectrum = torch.fft.rfft(response, 2 * n) * torch.fft.rfft(signal, 2 * n)
    return torch.fft.irfft(spectrum)[..., :n]


def _ranked(values: Tensor) -> Tensor:
    return 1 + (values[:, 1:] < values[:, :1]).sum(1)


def ranks(coefficients: Tensor, factor: Tensor, estimate: Tensor, thetas: Tensor) -> Tensor:
    """One matrix product for each million candidates."""
    j, k = torch.triu_indices(len(estimate), len(estimate), device=thetas.device)
    found = []
    for some in thetas.split(2**20):
        z = factor @ (some - estimate).T
        monomials = torch.cat([z[j] * z[k], z, torch.ones_like(z[:1])])
        found.append(1 + (coefficients @ monomials > 0).sum(0, dtype=torch.int16))
    return torch.cat(found)


def ends_of_forms(
    matrix: Tensor, slope: Tensor, constant: Tensor, unwhiten: Tensor, estimate: Tensor, q: int
) -> Tensor:
    """From the quadrics to the upper ends of the joint intervals."""
    inverse = torch.linalg.inv_ex(matrix).inverse
    centers = -(inverse @ slope[..., None])[..., 0]
    levels = -constant - (centers * slope).sum(1)
    halves = (levels[:, None] * (unwhiten @ inverse * unwhiten).sum(2)).sqrt()
    return estimate + (centers @ unwhiten.T + halves).topk(q, dim=0).values[-1]


def upper_ends(x: Tensor, y: Tensor, signs: Tensor, q: int) -> Tensor:
    """The same from the data. All the signs meet each pair of columns in one matrix product."""
    unwhiten = torch.linalg.inv(torch.linalg.cholesky(x.T @ x, upper=True))
    basis = unwhiten.T @ x.T
    fitted = basis @ y
    table, width = torch.cat([basis, (y - fitted @ basis)[None]]), len(fitted) + 1
    j, k = torch.triu_indices(width, width, device=x.device)
    step = _ENTRIES_A_CHUNK // len(j)
    parts = zip(table.split(step, 1), signs.split(step, 1))
    grams = x.new_empty((len(signs), width, width))
    grams[:, j, k] = grams[:, k, j] = sum(s.double() @ (t[j] * t[k]).T for t, s in parts)
    squares = grams[:, :-1].mT @ grams[:, :-1]
    matrix = torch.eye(width - 1, device=x.device) - squares[:, :-1, :-1]
    forms = matrix, squares[:, :-1, -1], -squares[:, -1, -1]
    return ends_of_forms(*forms, unwhiten, unwhiten @ fitted, q)


def basis_upper_ends(responses: Tensor, u: Tensor, y: Tensor, signs: Tensor, q: int) -> Tensor:
    """The same for a regression on filters of the input, given their impulse responses."""
    return upper_ends(_convolved(responses, u).T, y, signs, q)


def output_error_ranks(u: Tensor, y: Tensor, signs: Tensor, thetas: Tensor) -> Tensor:
    """For b q⁻¹/(1 − f q⁻¹) from rest, with the filters as products of spectra."""
    b, f = thetas.T[..., None]
    response = _lagged(f ** torch.arange(len(u), device=u.device), 1)
    slopes = torch.stack([once := _convolved(response, u), _convolved(response, once)], 1)
    sums = (slopes * (y - b * once)[:, None]) @ torch.cat([torch.ones_like(u)[None], signs]).T
    return _ranked((sums * torch.linalg.solve(slopes @ slopes.mT, sums)).sum(1))


def arx_ranks(x: Tensor, y: Tensor, signs: Tensor, thetas: Tensor) -> Tensor:
    """For ARX(2, 2), on outputs that a loop over time rebuilds for all candidates and signs."""
    n, (a1, a2), inputs = len(y), thetas.T[:2, :, None], x[:, 2:]
    w = (y[:, None] - x @ thetas.T)[..., None] * torch.cat([y.new_ones(1, n), signs]).T[:, None]
    outputs = torch.cat([x[0, :2].flip(0)[:, None, None].expand(2, *w.shape[1:]), w])
    outputs[2:] += (inputs @ thetas.T[2:])[..., None]
    for t in range(2, n + 1):
        outputs[t].addcmul_(a1, outputs[t - 1]).addcmul_(a2, outputs[t - 2])
    moving = [outputs[1:-1], outputs[:-2], w]
    gram = y.new_empty((*w.shape[1:], 5, 5))
    gram[..., :2, :2] = inputs.T @ inputs
    for j, one in enumerate(moving, 2):
        gram[..., :2, j] = gram[..., j, :2] = torch.tensordot(one, inputs, ([0], [0]))
        for k, other in enumerate(moving[: min(j - 1, 2)], 2):
            gram[..., j, k] = gram[..., k, j] = (one * other).sum(0)
    sums = gram[..., :4, 4]
    return _ranked((sums * torch.linalg.solve(gram[..., :4, :4], sums)).sum(2))


def paper_coverage(truth: Tensor, trials: int, n: int, m: int, q: int) -> Tensor:
    """How often SPS holds the true θ in the paper's experiment, data generation included."""
    like, hits, d = {"dtype": truth.dtype, "device": truth.device}, [], len(truth)
    response, chunk = (-0.5) ** torch.arange(n, **like), min(trials, 10_000)
    for _ in range(trials // chunk):
        u = _convolved(response, torch.randn(chunk, n, **like))
        x = torch.stack([_lagged(u, k + 1) for k in range(d)], 1)
        noise = 0.05**0.5 * torch.rand(2, chunk, n, **like).log().diff(dim=0)[0]
        signs = torch.empty(chunk, n, m, **like).bernoulli_()
        signs[..., 0] = 1
        sums = (x * noise[:, None]) @ signs
        sums = 2 * sums - sums[..., :1]
        hits.append(_ranked((sums * (torch.linalg.inv(x @ x.mT) @ sums)).sum(1)) <= m - q)
    return torch.cat(hits).double().mean()[None]
