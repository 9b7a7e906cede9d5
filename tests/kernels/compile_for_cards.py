"""Run by test_gpu.py: compiles a gradient with XLA's GPU compiler, for cards that are only described."""

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

import jsas

H100 = "NVIDIA H100 80GB HBM3", "major: 9", 132, 228 << 10
T4 = "Tesla T4", "major: 7 minor: 5", 40, 64 << 10


def description(name, capability, cores, shared):
    """A GpuTargetConfigProto, in text form."""
    limits = {
        "threads_per_warp": 32,
        "threads_per_block_limit": 1024,
        "threads_per_core_limit": 1024,
        "core_count": cores,
        "fpus_per_core": 64,
        "clock_rate_ghz": 1.5,
        "shared_memory_per_block": 48 << 10,
        "shared_memory_per_block_optin": shared - 1024,
        "shared_memory_per_core": shared,
        "registers_per_core_limit": 1 << 16,
        "registers_per_block_limit": 1 << 16,
        "l2_cache_size": 4 << 20,
        "memory_bandwidth": 300 << 30,
        "device_memory_size": 15 << 30,
    } | {f"block_dim_limit_{axis}": 2**31 - 1 if axis == "x" else 2**16 - 1 for axis in "xyz"}
    fields = " ".join(f"{key}: {value}" for key, value in limits.items())
    return (
        f'device_description_str: "{name}" platform_name: "CUDA" runtime_version {{ major: 12 minor: 8 }} '
        f"dnn_version_info {{ major: 9 }} gpu_device_info {{ {fields} cuda_compute_capability {{ {capability} }} }}"
    )


def energy(scene, grid, sonar):
    return jsas.losses.power(jsas.backproject(jsas.simulate(scene, grid, sonar), grid, sonar)).sum()


if __name__ == "__main__":
    cases = {
        "four H100s": (H100, 4, 45, 90, 900),
        "long records": (H100, 1, 45, 4, 10**6),
        "two T4s": (T4, 2, 45, 90, 900),
        "a large image": (H100, 1, 2048, 1024, 1000),
    }
    for case, (card, count, side, pings, samples) in cases.items():
        grid = jsas.Grid.from_extent((-0.1, 0.1), (-0.1, 0.1), (side, side))
        cards = topologies.get_topology_desc("gpu", "cuda", target_config=description(*card), topology=f"1x1x{count}")
        mesh = Mesh(np.array(cards.devices), (jsas.parallel.AXIS,), axis_types=(AxisType.Auto,))
        arguments = np.zeros(grid.shape), grid, jsas.tasks.synthetic.turntable(pings, samples=samples)
        whole, shapes = NamedSharding(mesh, PartitionSpec()), jax.eval_shape(lambda tree: tree, arguments)
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            program = jax.jit(jax.grad(energy, (0, 2))).lower(
                *jax.tree.map(lambda x, on=whole: x.update(sharding=on), shapes)
            )
        memory = program.compile({"xla_gpu_autotune_level": "0"}).memory_analysis().temp_size_in_bytes
        print("case", case, "tuned" if "xla.gpu.ptx" in program.as_text() else "xla", memory, sep=",")
