"""Which tkc this is, apart so that reading it imports none of the rest."""

import time

VERSION = "0.1.4"
LOADED_AT = time.time()  # a module that has changed since may not be the one that is running
