#!/usr/bin/env bash
# Prints the path of the interpreter that `./dev` uses for Python, after setting up whatever it
# lacks. Arguments are further packages for pip. It lives in the user's cache, for all checkouts.
set -euo pipefail

# The process group relies on torch's internals, so this is raised only once the tests pass.
torch_versions='<2.17'
packages=(numpy "torch$torch_versions" safetensors huggingface_hub accelerate pytest pytest-timeout
    mypy scikit-build-core "$@")

cache=$HOME/.cache
[[ ${XDG_CACHE_HOME:-} != /* ]] || cache=$XDG_CACHE_HOME
environment=$cache/shoal/python
installed=$environment/installed.txt

list_missing() {
    if [[ -f $installed && -x $environment/bin/python ]]; then
        printf '%s\n' "${packages[@]}" | grep -vxFf "$installed" || true
    else
        printf '%s\n' "${packages[@]}"
    fi
}

# conda-forge has a PyTorch for the CPU alone. PyPI's brings several gigabytes of CUDA.
create() {
    echo "dev: creating $environment" >&2
    rm -rf "$environment"
    if command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$environment" --override-channels \
            --channel conda-forge python=3.11 pip numpy "pytorch-cpu$torch_versions"
    elif python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        python3 -m venv "$environment"
    else
        echo "dev: the package needs micromamba, or python3 at version 3.11 or later" >&2
        return 1
    fi
    touch "$installed"
}

if [[ $(list_missing) ]]; then
    mkdir -p "$cache/shoal"
    exec 9>"$environment.lock"
    flock 9
    [[ -f $installed && -x $environment/bin/python ]] || create
    mapfile -t missing < <(list_missing)
    if ((${#missing[@]})); then
        echo "dev: installing ${missing[*]}"
        "$environment/bin/python" -m pip install --quiet --root-user-action=ignore "${missing[@]}"
        printf '%s\n' "${missing[@]}" >>"$installed"
    fi
fi </dev/null >&2
echo "$environment/bin/python"
