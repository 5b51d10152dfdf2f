import sys

from drillyard.cli.main import main

sys.exit(main())
