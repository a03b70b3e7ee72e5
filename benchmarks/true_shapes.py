"""True shapes: how close the convex parts are to their meshes, and what they cost. Times are CPU times."""

import time
from collections.abc import Callable
from pathlib import Path

import mujoco
import numpy as np
import trimesh
import tyro
from harness import print_metric
from scipy.spatial import ConvexHull, KDTree

from upend.common.arrays import Array
from upend.geometry.decomposition import SURFACE_TOLERANCE_M
from upend.geometry.rotations import normalize_vectors
from upend.geometry.surface import sample_triangles
from upend.geometry.true_shape import triangulate_hull
from upend.perception.io.mesh_files import read_mesh
from upend.service.objects.upload_tasks import measure_mesh
from upend.sim.camera import measure_in_object_frame
from upend.sim.trials import TrialSpec, run_trials
from upend.sim.twins import create_twin_from_mesh, lay_mesh
from upend.skills.bundle import Bundle
from upend.task.conditions import NOMINAL
from upend.task.objects import Solid
from upend.task.suites import get_suite

PROBE_COUNT = 1500
RAY_DIRECTIONS = normalize_vectors(np.random.default_rng(0).standard_normal((40, 3)))
REFERENCE_SAMPLE_COUNT = 150_000
LARGE_FACE_COUNT = 200_000


def measure_cpu_time[T](call: Callable[[], T]) -> tuple[T, float]:
    start_s = time.process_time()
    result = call()
    return result, time.process_time() - start_s


def sample_touchable_points(triangles_m: Array) -> tuple[Array, Array]:
    """Return points of (k, 3, 3) outward `triangles_m` from which a ray escapes, and their normals."""
    spec = mujoco.MjSpec()
    spec.add_mesh(
        name="surface",
        uservert=triangles_m.ravel(),
        userface=np.arange(triangles_m.size // 3),
        inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL,
    )
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="surface", contype=0, conaffinity=0)
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    points_m, normals, _ = sample_triangles(triangles_m, PROBE_COUNT, np.random.default_rng(1))
    is_touchable = [
        any(
            mujoco.mj_ray(model, data, point_m + 1e-4 * normal, direction, None, True, -1, None) < 0
            for direction in RAY_DIRECTIONS[RAY_DIRECTIONS @ normal > 0.2]
        )
        for point_m, normal in zip(points_m, normals, strict=True)
    ]
    return points_m[is_touchable], normals[is_touchable]


def measure_coverage(triangles_m: Array, parts_m: tuple[Array, ...]) -> tuple[float, float]:
    """Return the touchable fraction of the parts that is near the mesh, and that of the mesh near the parts.

    Touchability comes from exact rays, not from the depth maps that the decomposition uses.
    """
    part_points_m, _ = sample_touchable_points(
        np.concatenate([triangulate_hull(part_m) for part_m in parts_m])
    )
    reference_m, _, _ = sample_triangles(triangles_m, REFERENCE_SAMPLE_COUNT, np.random.default_rng(2))
    distances_m, _ = KDTree(reference_m, balanced_tree=False).query(part_points_m)
    facet_lists = [ConvexHull(part_m).equations for part_m in parts_m]

    def compute_signed_distances(points_m: Array) -> Array:
        return np.min(
            [(points_m @ facets[:, :3].T + facets[:, 3]).max(axis=1) for facets in facet_lists], axis=0
        )

    points_m, normals = sample_touchable_points(triangles_m)
    is_covered = compute_signed_distances(points_m) <= SURFACE_TOLERANCE_M
    # A buried point is near the surface if a point that far from it, on its outer side, is in no part.
    directions = normalize_vectors(normals + 0.9 * np.vstack([np.zeros(3), RAY_DIRECTIONS])[:, None])
    is_shallow = np.any(
        [compute_signed_distances(points_m + SURFACE_TOLERANCE_M * d) > 0 for d in directions], axis=0
    )
    return float(np.mean(distances_m <= SURFACE_TOLERANCE_M)), float(np.mean(is_covered & is_shallow))


def measure_registration_time(path: Path, unit: str) -> float:
    """Time the twin, sides and measurements of the mesh at `path`, refined and given 0.1 mm of noise."""
    mesh = read_mesh(path.read_bytes(), path.name, unit)
    vertices_m, faces = mesh.vertices, mesh.faces
    while len(faces) < LARGE_FACE_COUNT:
        face_indices = np.arange(min(len(faces), (LARGE_FACE_COUNT - len(faces)) // 3 + 1))
        vertices_m, faces = trimesh.remesh.subdivide(vertices_m, faces, face_indices)
    vertices_m = vertices_m + np.random.default_rng(0).normal(0, 1e-4, vertices_m.shape)
    data = trimesh.Trimesh(vertices_m, faces, process=False).export(file_type="stl")
    return measure_cpu_time(lambda: measure_mesh(data, "large.stl", "m", None))[1]


def measure_trial_time(bundle: Bundle, solids: list[Solid], trial_count: int) -> float:
    """Return the mean time of a pivot trial, including the compilation of each object's scene."""
    specs = []
    for solid in solids:
        features = bundle.features(measure_in_object_frame(solid))
        specs += [TrialSpec(solid, features, NOMINAL, seed) for seed in range(trial_count)]
    policy = bundle.policy("adaptive")
    return measure_cpu_time(lambda: run_trials(policy, specs))[1] / len(specs)


def main(directory: Path, /, unit: str = "m", trials_per_object: int = 5) -> None:
    """Measure every file in `directory`, which holds only meshes."""
    paths = sorted(directory.iterdir())
    solids, coverages = [], []
    for path in paths:
        data = path.read_bytes()
        solid = create_twin_from_mesh(data, path.name, unit, None).solid
        assert solid.true_shape is not None, f"{path} has no faces"
        mesh = read_mesh(data, path.name, unit)
        triangles_m, hull_vertices_m = lay_mesh(mesh)
        # The twin is turned around if only its other end stands.
        if not np.array_equal(hull_vertices_m, solid.vertices):
            triangles_m = triangles_m * (-1, -1, 1)
        coverage = measure_coverage(triangles_m, solid.true_shape.parts_m)
        solids.append(solid)
        coverages.append(min(coverage))
        print_metric(
            path.stem[:44], f"{len(solid.parts)} parts: {coverage[0]:.1%} of them, {coverage[1]:.1%} of it"
        )
    part_counts = np.array([len(solid.parts) for solid in solids])
    print_metric(
        "Meshes with 95% within 2 mm, both ways", f"{np.sum(np.array(coverages) >= 0.95)} of {len(paths)}"
    )
    print_metric(
        "Parts: median, mean, most",
        f"{np.median(part_counts):g}, {part_counts.mean():.1f}, {part_counts.max()}",
    )

    for label, index in (("fewest", part_counts.argmin()), ("most", part_counts.argmax())):
        duration_s = measure_registration_time(paths[index], unit)
        print_metric(f"Register 200,000 faces, {label} parts", f"{duration_s:.1f} s")

    bundle = Bundle.load()
    primitive_s = measure_trial_time(bundle, list(get_suite("paper").values()), trials_per_object)
    print_metric("A primitive's trial", f"{primitive_s * 1000:.1f} ms")
    for label, is_member in (
        ("1 part", part_counts == 1),
        ("2-8 parts", (part_counts > 1) & (part_counts <= 8)),
        ("over 8 parts", part_counts > 8),
    ):
        if is_member.any():
            mesh_s = measure_trial_time(
                bundle, [solids[i] for i in np.flatnonzero(is_member)], trials_per_object
            )
            print_metric(
                f"A mesh's over a primitive's, {label}",
                f"{mesh_s / primitive_s:.2f}, of {is_member.sum()} meshes",
            )


if __name__ == "__main__":
    tyro.cli(main)
