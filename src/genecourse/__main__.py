"""Entry point of ``python -m genecourse``."""

from genecourse.cli.main import main

if __name__ == "__main__":
    main()
