"""Meshes: read through trimesh, or from one of our files, and written as Wavefront or Stanford files."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from jsas.errors import InputError
from jsas.io import arrays, writing
from jsas.io.files import local, reading
from jsas.surface import Mesh

WRITTEN = ".obj", ".ply"
READ = *WRITTEN, ".stl", ".off", ".glb"
LARGEST = 2**30  # bytes
SEEN, UNSEEN = (200, 200, 200), (230, 120, 40)  # red, green and blue


def arrays_of(mesh: Mesh | None) -> dict[str, Any]:
    """As our files hold it."""
    return {f"surface/{name}": value for name, value in vars(mesh).items() if value is not None} if mesh else {}


def stored(path: Path, found: dict[str, Any]) -> Mesh | None:
    """The mesh among a file's arrays, if there is one."""
    parts = {name[8:]: np.asarray(value) for name, value in found.items() if name.startswith(("surface/", "surface_"))}
    if not {"vertices", "faces"} <= set(parts):
        return None
    vertices, faces = parts["vertices"], parts["faces"]
    if (
        (vertices.shape[1:], faces.shape[1:]) != ((3,), (3,))
        or not faces.size
        or not 0 <= faces.min() <= faces.max() < len(vertices)
    ):
        raise InputError(f"{path}: `surface` is not a mesh. It takes `vertices` [n, 3], and `faces` [m, 3] from 0.")
    return Mesh(
        vertices.astype(float), faces.astype(np.int32), parts["seen"].ravel().astype(bool) if "seen" in parts else None
    )


def read_mesh(path: str | Path, scale: float = 1.0, closed: bool = True) -> Mesh:
    """From a mesh file, times `scale`, or from a result or simulation of a solid. It must be `closed`, by default."""
    path = local(path)
    if path.suffix.lower() not in READ:
        with arrays.opened(path) as (found, _):
            if (mesh := stored(path, found)) is None:
                raise InputError(f"{path} holds no surface. Use a result of `reflectivity=surface`, or a mesh file.")
        return mesh.replace(vertices=mesh.vertices * scale)
    import trimesh

    with reading(path, "a mesh", Exception):
        if path.stat().st_size > LARGEST:
            raise InputError(f"{path} is past the limit of {LARGEST >> 30} GiB for a mesh. Simplify it.")
        # From its bytes alone, so that it cannot name other files to open.
        loaded: Any = trimesh.load(io.BytesIO(path.read_bytes()), path.suffix.lower()[1:], force="mesh", process=False)
        vertices, faces = (np.asarray(getattr(loaded, name, ())) for name in ("vertices", "faces"))
    if not len(faces) or not np.isfinite(vertices).all() or not np.ptp(vertices, axis=0).any():
        raise InputError(f"{path} is empty, or has a vertex that is not a number. Export the solid's faces again.")
    middle, size = vertices.mean(0), np.ptp(vertices, axis=0).max()
    whole = trimesh.Trimesh((vertices - middle) / size, faces)  # which joins vertices that coincide
    whole.update_faces(whole.nondegenerate_faces(1e-12))
    if closed:
        if edges := (np.unique(whole.edges_sorted, axis=0, return_counts=True)[1] % 2).sum():
            raise InputError(
                f"{path} is open: {edges} edges have a face on one side only. Close it; a plate needs a thickness."
            )
        if not whole.is_winding_consistent:
            trimesh.repair.fix_normals(whole, multibody=True)
        if whole.volume < 0:
            whole.invert()
    return Mesh((np.array(whole.vertices) * size + middle) * scale, np.array(whole.faces, np.int32))


def write_mesh(path: str | Path, mesh: Mesh, *, kind: str = "mesh", overwrite: bool = False) -> None:
    """Writes an `.obj` or a `.ply` in float64 metres, as a map needs. Vertices that no ping saw are orange."""
    if (suffix := Path(path).suffix.lower()) not in WRITTEN:
        raise InputError(f"{path} does not end in a kind of mesh. End it in {' or '.join(WRITTEN)}.")
    colours = np.where(np.reshape(True if mesh.seen is None else mesh.seen, (-1, 1)), SEEN, UNSEEN) + 0 * mesh.vertices
    with writing.replacing(path, kind, overwrite) as file:
        if suffix == ".obj":
            file.write(f"# {writing.blank(kind)}\n".encode())
            np.savetxt(file, np.hstack([mesh.vertices, colours / 255]), "v %.7f %.7f %.7f %.3f %.3f %.3f")
            np.savetxt(file, mesh.faces + 1, "f %d %d %d")
            return
        header = [
            "ply",
            "format binary_little_endian 1.0",
            f"comment {writing.blank(kind)}",
            f"element vertex {len(colours)}",
        ]
        header += [f"property double {name}" for name in "xyz"] + [
            f"property uchar {name}" for name in ("red", "green", "blue")
        ]
        header += [f"element face {len(mesh.faces)}", "property list uchar int vertex_indices", "end_header\n"]
        file.write("\n".join(header).encode())
        file.write(np.rec.fromarrays([mesh.vertices, colours], [("place", "<f8", 3), ("colour", "u1", 3)]).tobytes())
        file.write(
            np.rec.fromarrays(
                [np.full(len(mesh.faces), 3), mesh.faces], [("count", "u1"), ("corners", "<i4", 3)]
            ).tobytes()
        )
