"""Models that need not be linear in θ."""

from jaxsps._backend.devices import require_memory
from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array, Flag, Series
from jaxsps.models.base import Model, require_rows
from jaxsps.models.equations import Invertible


@pytree
class Nonlinear(Model):
    """A model given by a noise map and its inverse, with a prediction-error estimate.

    Attributes:
        converged: whether the search for the estimate settled within its limit of steps.
    """

    noise_map: Invertible
    converged: Flag

    @property
    def estimate(self) -> Array:
        """The θ that minimises the squared noise, as found by a local search."""
        return self.noise_map.estimate

    def simulate(self, theta: Array, noise: Series) -> Series:
        """The output that θ makes of a noise sequence."""
        return self.noise_map.simulate(theta, noise)

    def equations(self, size: int) -> Invertible:
        return self.noise_map.padded(size)


def require_room_to_fit(n: int, d: int) -> None:
    """Refuse a record that is too short to fit, or too long for memory."""
    require_rows(n, d)
    job = f"Fitting {d:,} parameters to {n:,} rows"
    require_memory(96 * n * (d + 3), job, "use fewer rows or parameters")
