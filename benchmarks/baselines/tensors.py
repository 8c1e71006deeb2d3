"""The large jobs in PyTorch, on whichever device their arguments are."""

import torch
from torch import Tensor


def ranks(coefficients: Tensor, factor: Tensor, estimate: Tensor, thetas: Tensor) -> Tensor:
    """One matrix product for each million candidates."""
    j, k = torch.triu_indices(len(estimate), len(estimate), device=thetas.device)
    found = []
    for some in thetas.split(2**20):
        z = factor @ (some - estimate).T
        monomials = torch.cat([z[j] * z[k], z, torch.ones_like(z[:1])])
        found.append(1 + (coefficients @ monomials > 0).sum(0, dtype=torch.int16))
    return torch.cat(found)


def upper_ends(x: Tensor, y: Tensor, signs: Tensor, q: int) -> Tensor:
    """From the data to the upper ends of the joint intervals."""
    factor = torch.linalg.cholesky(x.T @ x, upper=True)
    unwhiten = torch.linalg.inv(factor)
    basis = x @ unwhiten
    fitted = basis.T @ y
    table = torch.column_stack([basis, y - basis @ fitted])
    sums = torch.stack([(basis * row[:, None]).T @ table for row in signs])
    squares = sums.mT @ sums
    inverse = torch.linalg.inv(torch.eye(len(fitted), device=x.device) - squares[:, :-1, :-1])
    centers = -(inverse @ squares[:, :-1, -1:])[..., 0]
    levels = squares[:, -1, -1] - (centers * squares[:, :-1, -1]).sum(1)
    halves = (levels[:, None] * (unwhiten @ inverse * unwhiten).sum(2)).sqrt()
    return unwhiten @ fitted + (centers @ unwhiten.T + halves).topk(q, dim=0).values[-1]


def output_error_ranks(u: Tensor, y: Tensor, signs: Tensor, thetas: Tensor) -> Tensor:
    """For b q⁻¹/(1 − f q⁻¹) from rest, with the filters as products of spectra."""
    n, (b, f) = len(u), thetas.T[..., None]
    response = torch.fft.rfft(f ** torch.arange(n, device=u.device), 2 * n)

    def filtered(signal: Tensor) -> Tensor:
        late = torch.nn.functional.pad(signal, (1, -1))
        return torch.fft.irfft(response * torch.fft.rfft(late, 2 * n))[..., :n]

    slopes = torch.stack([once := filtered(u), filtered(once)], 1)
    sums = (slopes * (y - b * once)[:, None]) @ torch.cat([torch.ones_like(u)[None], signs]).T
    values = (sums * torch.linalg.solve(slopes @ slopes.mT, sums)).sum(1)
    return 1 + (values[:, 1:] < values[:, :1]).sum(1)
