"""`python -m pyops`: what this installation will run on."""

import pyops
from pyops._abi import lib
from pyops._gpu import describe_gpu, gpu_count


def main() -> None:
    print(f"pyops {pyops.__version__}")
    print(f"SIMD level: {lib.pyops_simd_level().decode()}")
    print(f"threads: {pyops.get_num_threads()}")
    try:
        for device in range(gpu_count()):
            gpu = describe_gpu(device)
            print(
                f"GPU cuda:{device}: {gpu.name.decode()}, {gpu.memory_bytes / 2**30:.0f} GiB, "
                f"compute capability {gpu.compute_capability / 10}"
            )
    except pyops.DeviceError as error:
        print(f"no GPU: {error}")


if __name__ == "__main__":
    main()
