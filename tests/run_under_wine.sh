#!/usr/bin/env bash
# Runs pytest with Windows builds of Python and of every dependency, under Wine 8 or later on x86-64 Linux.
#
#     tests/run_under_wine.sh [PYTEST_ARGUMENT ...]
#
# Needs wine, binutils-mingw-w64-x86-64, micromamba and uv. The environment is created once, in $WINE_ENVIRONMENT
# (default: .venv-wine).
set -euo pipefail
cd "$(dirname "$0")/.."
environment=$(realpath -m "${WINE_ENVIRONMENT:-.venv-wine}")
python_version=3.12

install_packages() {
    uv pip install --quiet --target "$environment/Lib/site-packages" \
        --python-platform windows --python-version "$python_version" "$@"
}

if [[ ! -e $environment/python.exe ]]; then
    micromamba create --yes --quiet --prefix "$environment" --platform win-64 --channel conda-forge "python=$python_version"
    # Wine 8 lacks the WMI calls of the `platform` module. The `lib` directory would shadow `Lib`.
    rm -r "$environment/DLLs/_wmi.pyd" "${environment:?}/lib"
fi
if [[ ! -e $environment/bcryptprimitives.dll ]]; then
    # Wine 8 lacks this library, from which Rust extensions such as pydantic_core import a random number generator.
    printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$environment/bcryptprimitives.def"
    x86_64-w64-mingw32-ld --shared --entry 0 -o "$environment"/bcryptprimitives.{dll,def}
fi
install_packages --reinstall-package sbml-estimate '.[test]'
# Wine 8 aborts on CopyFile2, which shutil calls only if it exists.
echo 'import _winapi; vars(_winapi).pop("CopyFile2", None)' >"$environment/Lib/site-packages/wine.pth"
# Dask waits for `time.time` to repeat a value, so it needs the 1/64 s resolution that this has on Windows.
echo 'import functools, time; time.time = functools.partial(lambda now: now() * 64 // 1 / 64, time.time)' \
    >>"$environment/Lib/site-packages/wine.pth"

export WINEPREFIX=$environment-prefix WINEDEBUG=-all WINEDLLOVERRIDES='ucrtbase=n,b;mscoree=;mshtml='
export NUMBA_CACHE_DIR='C:\numba'
# Python's standard streams must be pipes under Wine.
true | wine "$environment/python.exe" -P -m pytest "$@" 2>&1 | cat
