"""`python -m jaxsps` is the `jaxsps` command."""

from jaxsps.cli.app import main

if __name__ == "__main__":
    main()
