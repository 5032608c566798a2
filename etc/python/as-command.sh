#!/usr/bin/env bash
# as-command.sh BINDIR
#
# Prints the file that is installed as BINDIR/gpu_lock.py: the Python module, under a header that is
# a string to Python and a script to sh. So the file runs directly on a server that has no Python,
# runs through any Python, and is the whole module to a program in BINDIR that imports gpu_lock.
set -euo pipefail

cat <<HEADER
#!/bin/sh
''':'
exec "$1/gpu_lock" "\$@"
: <<'# The module ends here.'
'''
HEADER
cat "$(dirname "$0")/gpu_lock.py"
echo '# The module ends here.'
