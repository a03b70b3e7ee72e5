// Meshes of the bodies in a cell, each in its own coordinate frame.

import * as THREE from "three";
import { ConvexGeometry } from "three/addons/geometries/ConvexGeometry.js";
import { toCreasedNormals } from "three/addons/utils/BufferGeometryUtils.js";
import type { StoredObject } from "../api";
import type { Part } from "../trial/stream";
import { getThemeColor } from "../ui/theme";

const CYLINDER_SEGMENT_COUNT = 48;
const CREASE_ANGLE_DEG = 35;
const GRID_SPACING_M = 0.05;

export function createLights() {
  const ambientLight = new THREE.HemisphereLight(0xffffff, 0xb4b8c2, 2);
  const directionalLight = new THREE.DirectionalLight(0xffffff, 1.35);
  ambientLight.position.set(0, 0, 1);
  directionalLight.position.set(0.22, -0.6, 1);
  return [ambientLight, directionalLight] as const;
}

export function createOutlinedMesh(geometry: THREE.BufferGeometry, colorName: string): THREE.Mesh {
  const color = new THREE.Color(getThemeColor(colorName));
  const mesh = new THREE.Mesh(
    geometry,
    new THREE.MeshLambertMaterial({ color, polygonOffset: true, polygonOffsetFactor: 1 }),
  );
  mesh.castShadow = mesh.receiveShadow = true;
  const outlineMaterial = new THREE.LineBasicMaterial({ color: color.clone().multiplyScalar(0.55) });
  return mesh.add(
    new THREE.LineSegments(new THREE.EdgesGeometry(geometry, CREASE_ANGLE_DEG), outlineMaterial),
  );
}

/** Convert an API pose, (x, y, z, qw, qx, qy, qz), to three.js, whose quaternions have w last. */
export function parsePose([x, y, z, qw, qx, qy, qz]: readonly number[]) {
  return { position: new THREE.Vector3(x, y, z), quaternion: new THREE.Quaternion(qx, qy, qz, qw) };
}

function createHullGeometry(verticesM: number[][]): THREE.BufferGeometry {
  // Work in millimetres, because `toCreasedNormals` merges vertices within 0.01 units.
  const hull = new ConvexGeometry(
    verticesM.map((vertex) => new THREE.Vector3(...vertex).multiplyScalar(1000)),
  );
  return toCreasedNormals(hull, THREE.MathUtils.degToRad(CREASE_ANGLE_DEG / 2)).scale(0.001, 0.001, 0.001);
}

/** Return a cylinder about the z axis, as in the API. The three.js default is the y axis. */
function createCylinderGeometry(diameterM: number, heightM: number): THREE.BufferGeometry {
  const radiusM = diameterM / 2;
  return new THREE.CylinderGeometry(radiusM, radiusM, heightM, CYLINDER_SEGMENT_COUNT).rotateX(Math.PI / 2);
}

/** Return the geometry of one convex part, in the object frame. */
function createPartGeometry(part: Part): THREE.BufferGeometry {
  if (part.kind === "hull") return createHullGeometry(part.vertices_m);
  const { kind, size_m, pose } = part;
  const geometry =
    kind === "box" ? new THREE.BoxGeometry(...size_m) : createCylinderGeometry(size_m[0], size_m[2]);
  const { position, quaternion } = parsePose(pose);
  return geometry.applyQuaternion(quaternion).translate(...position.toArray());
}

export const createSolidMesh = (parts: Part[] = []) =>
  new THREE.Group().add(...parts.map((part) => createOutlinedMesh(createPartGeometry(part), "object")));

export const createTwinMesh = ({ parts_m = [] }: StoredObject) =>
  createSolidMesh(parts_m.map((vertices_m) => ({ kind: "hull", vertices_m })));

/** Return a transparent table that shows only shadows and a grid, which fades out at `radiusM`. */
export function createTable(radiusM: number, minXM = -radiusM): THREE.Group {
  const shadow = new THREE.Mesh(
    new THREE.PlaneGeometry(radiusM - minXM, 2 * radiusM).translate((radiusM + minXM) / 2, 0, -0.0003),
    new THREE.ShadowMaterial({ opacity: 0.25, depthWrite: false }),
  );
  shadow.receiveShadow = true;
  const points: THREE.Vector3[] = [];
  const cellCount = Math.ceil(radiusM / GRID_SPACING_M);
  for (let x = Math.floor(minXM / GRID_SPACING_M); x < cellCount; x++)
    for (let y = -cellCount; y < cellCount; y++)
      for (const [dx, dy] of [
        [0, 0],
        [1, 0],
        [0, 0],
        [0, 1],
      ] as const)
        points.push(new THREE.Vector3(x + dx, y + dy, 0).multiplyScalar(GRID_SPACING_M));
  const gridColor = new THREE.Color(getThemeColor("grid")).toArray();
  const vertexColors = points.flatMap((point) => [
    ...gridColor,
    Math.max(0, 1 - (point.length() / radiusM) ** 2),
  ]);
  const gridGeometry = new THREE.BufferGeometry().setFromPoints(points);
  gridGeometry.setAttribute("color", new THREE.Float32BufferAttribute(vertexColors, 4));
  const material = new THREE.LineBasicMaterial({ vertexColors: true, transparent: true });
  return new THREE.Group().add(shadow, new THREE.LineSegments(gridGeometry, material));
}
