# shellcheck shell=bash
# What the scripts share. Sourcing it sets $root, the repository's directory.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/build/venv
frameworks=$root/build/frameworks

die() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

# Installs those of the named Debian packages that are missing.
need_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt-get here, so make sure that you have the likes of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Makes $venv hold the Python tools that the tests and checks use.
need_python_tools() {
  local wanted=$root/tests/requirements.txt
  cmp -s "$wanted" "$venv/installed.txt" && return
  need_packages ca-certificates python3 python3-venv
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --requirement "$wanted"
  cp "$wanted" "$venv/installed.txt"
}

# Makes $frameworks hold PyTorch, TensorFlow and the rest. PyPI's PyTorch brings several GB of
# CUDA libraries, so where there is micromamba, conda-forge's build for CPUs is taken instead.
need_frameworks() {
  local wanted=$root/tests/frameworks/requirements.txt
  cmp -s "$wanted" "$frameworks/installed.txt" && return
  need_python_tools
  echo "Installing the frameworks into $frameworks" >&2
  if [[ -d $frameworks ]]; then
    : # Only the packages have changed.
  elif command -v micromamba >/dev/null; then
    local version
    version=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_python_version())')
    micromamba create --yes --quiet --prefix "$frameworks" --channel conda-forge \
      "python=$version" pip pytorch-cpu torchvision
  else
    "$venv/bin/python" -m venv "$frameworks"
  fi
  "$frameworks/bin/pip" install --quiet --root-user-action ignore --requirement "$wanted"
  cp "$wanted" "$frameworks/installed.txt"
}

# Puts the named programs on PATH. Debian has none of them, so they come from conda-forge.
need_programs() {
  local wanted=$root/tests/conda-packages.txt prefix=$root/build/programs program
  if command -v micromamba >/dev/null && ! cmp -s "$wanted" "$prefix/installed.txt"; then
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
      --file "$wanted"
    cp "$wanted" "$prefix/installed.txt"
  fi
  PATH=$prefix/bin:$PATH
  for program in "$@"; do
    command -v "$program" >/dev/null || die "put $program on PATH, or micromamba to install it"
  done
}

# Installs conda-forge's gRPC, with the Protobuf and the Abseil that it is built on.
need_current_grpc() {
  local prefix=$root/build/grpc-prefix
  [[ -x $prefix/bin/grpc_cpp_plugin ]] && return
  command -v micromamba >/dev/null || die "a current gRPC comes from conda-forge; install micromamba"
  need_packages ca-certificates
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    'libgrpc>=1.83' zlib >&2
}

# Builds the Python SDK, and installs it into each of the named environments.
need_sdk() {
  local wheel environment
  wheel=$("$root/scripts/wheel" | tail -n 1)
  for environment in "$@"; do
    "$environment/bin/pip" install --quiet --root-user-action ignore --no-deps --force-reinstall \
      "$wheel"
  done
}
