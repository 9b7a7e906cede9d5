"""The edge: files in and files out. Values are validated here, and nowhere further in."""

from jsas.io import lpips
from jsas.io.hdf5 import read_attributes, read_field, write_image, write_recording
from jsas.io.maps import draped, write_geotiff, write_picture
from jsas.io.meshes import read_mesh, write_mesh
from jsas.io.overrides import Overrides
from jsas.io.sources import open_recording, read_image, read_recording, read_scene

__all__ = [
    "Overrides",
    "draped",
    "lpips",
    "open_recording",
    "read_attributes",
    "read_field",
    "read_image",
    "read_mesh",
    "read_recording",
    "read_scene",
    "write_geotiff",
    "write_image",
    "write_mesh",
    "write_picture",
    "write_recording",
]
