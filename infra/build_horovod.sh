#!/usr/bin/env bash
# Build Horovod from its released source against the installed torch, and install it.
#
#   infra/build_horovod.sh            CPU ranks, with Gloo
#   CUDA_CC=90 infra/build_horovod.sh also GPU ranks, with NCCL; 90 is the card's compute capability
#
# PYTHON names the interpreter. Needs cmake and a C++17 compiler, and for GPUs the CUDA toolkit.
set -euo pipefail

version=0.28.1
python=${PYTHON:-python3}
cuda_cc=${CUDA_CC:-}

# A wheel fits one torch and one Python.
build_key=$("$python" -c 'import sys, importlib.metadata as m
print("torch", m.version("torch"), sys.implementation.cache_tag, sep="-")')
wheels=${XDG_CACHE_HOME:-$HOME/.cache}/flowdrift/horovod-$version-$build_key-${cuda_cc:-cpu}

build_wheel() {
    for tool in cmake c++; do
        command -v $tool >/dev/null || {
            echo "Horovod needs $tool. On Debian or Ubuntu: apt-get install cmake g++" >&2
            exit 1
        }
    done
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    export HOROVOD_WITH_PYTORCH=1 HOROVOD_WITH_GLOO=1 HOROVOD_WITHOUT_MPI=1
    export HOROVOD_WITHOUT_TENSORFLOW=1 HOROVOD_WITHOUT_MXNET=1
    export CMAKE_POLICY_VERSION_MINIMUM=3.5
    export CXXFLAGS="-include string -include cstdint -include stdexcept"  # gcc 13 lacks them
    MAKEFLAGS=-j$(nproc)
    export MAKEFLAGS

    "$python" -m pip download -q --no-deps --no-binary :all: --no-build-isolation \
        -d "$work" "horovod==$version"
    tar -xzf "$work"/horovod-*.tar.gz -C "$work" --strip-components=1

    # torch's headers need C++17, and the last release still asks for C++14.
    sed -i -E 's/(CMAKE_(CXX|CUDA)_STANDARD) 1[14]/\1 17/' "$work"/CMakeLists.txt \
        "$work"/horovod/torch/CMakeLists.txt "$work"/horovod/common/ops/cuda/CMakeLists.txt

    if [ -n "$cuda_cc" ]; then
        nccl=$("$python" -c 'import nvidia.nccl; print(nvidia.nccl.__path__[0])')
        ln -sf libnccl.so.2 "$nccl/lib/libnccl.so"
        export HOROVOD_GPU_OPERATIONS=NCCL HOROVOD_NCCL_LINK=SHARED
        export HOROVOD_BUILD_CUDA_CC_LIST=$cuda_cc
        export HOROVOD_NCCL_INCLUDE=$nccl/include HOROVOD_NCCL_LIB=$nccl/lib
    fi
    echo "Compiling Horovod $version; this takes a few minutes, once."
    "$python" -m pip wheel -q --no-deps --no-build-isolation -w "$wheels" "$work"
}

"$python" -m pip install -q setuptools wheel cffi cloudpickle psutil pyyaml packaging
compgen -G "$wheels/horovod-*.whl" >/dev/null || build_wheel
"$python" -m pip install -q --no-deps --force-reinstall "$wheels"/horovod-*.whl

# The import succeeds even without the native library, so make it do some work.
"$python" -c 'import torch, horovod.torch as hvd
hvd.init()
assert hvd.gloo_built() and hvd.allreduce(torch.ones(1)).item() == 1'
echo "Horovod $version is installed."
