"""`python -m twinstep`, which is how torchrun starts the command."""

import sys

from twinstep.cli.main import main

sys.exit(main())
