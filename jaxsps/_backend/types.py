"""Array types. Their shapes are checked in the tests: d parameters, n rows and m ranked values."""

from typing import TypeAlias

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

# Which kind of array a value is depends on the side of the precision boundary that it is on.
Array: TypeAlias = jax.Array | np.ndarray

Scalar: TypeAlias = Float[Array, ""]
Count: TypeAlias = Int[Array, ""]
Flag: TypeAlias = Bool[Array, ""]
Theta: TypeAlias = Float[Array, " d"]
Thetas: TypeAlias = Float[Array, "count d"]
Series: TypeAlias = Float[Array, " n"]
Columns: TypeAlias = Float[Array, "n _"]
Ranks: TypeAlias = Int[Array, " count"]
