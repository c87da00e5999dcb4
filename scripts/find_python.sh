#!/bin/sh
# Print the path of a supported Python, or say how to get one. Arguments restrict the search to those commands.
# h5py has no wheel for Python 3.15.
CHECK='import ensurepip, sys; assert (3, 12) <= sys.version_info[:2] <= (3, 14); print(sys.executable)'

for command in "$@"; do
    "$command" -c "$CHECK" 2>/dev/null && exit
done
if [ $# -gt 0 ]; then
    echo "$* is not Python 3.12 to 3.14 with venv; set PYTHON to one that is, and delete any .venv of another" >&2
    exit 1
fi
for version in 3.14 3.13 3.12; do
    # A pyenv shim runs only the selected version.
    for command in "python$version" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version"*/bin/python \
        "$(uv python find --system --no-project "$version" 2>/dev/null)"; do
        PYENV_VERSION=$version "$command" -c "$CHECK" 2>/dev/null && exit
    done
done
python3 -c "$CHECK" 2>/dev/null && exit
echo "jaxbandits needs Python 3.12 to 3.14: install one with 'uv python install 3.14' or 'pyenv install 3.14'" >&2
exit 1
