import sys

from symprop.cli.main import main

sys.exit(main())
