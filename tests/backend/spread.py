"""A user's program, run on one device, on several, and in several processes."""

import sys

import jax
import numpy as np

if __name__ == "__main__":
    target, *cluster = sys.argv[1:]
    if cluster:
        address = f"127.0.0.1:{cluster[0]}"
        jax.distributed.initialize(
            address,
            2,
            int(cluster[1]),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
    import jaxsps

    model = jaxsps.fir(*jaxsps.systems.paper_fir(0, 50), 2)
    region = jaxsps.sps(model, key=0)
    axes = [np.linspace(0.5, 1, 301), np.linspace(-0.6, 0, 203)]

    def trial(key):
        fitted = jaxsps.fir(*jaxsps.systems.paper_fir(key, 20), 2, at_rest=True)
        return jaxsps.rank(jaxsps.sps(fitted, key=key, m=20), jaxsps.systems.PAPER_FIR_THETA)

    np.savez(
        target,
        devices=jax.device_count(),
        ranks=jaxsps.rank(region, np.stack(np.meshgrid(*axes), axis=-1)),
        grid=jaxsps.rank_grid(region, axes),
        stored=jaxsps.rank_grid(region, axes, out=f"{target}.map.npy"),
        inside=jaxsps.grid_summary(region, axes).inside,
        trials=jaxsps.monte_carlo(trial, key=0, trials=1001),
    )
