"""`python -m jsas`."""

from jsas.cli.main import main

if __name__ == "__main__":
    main()
