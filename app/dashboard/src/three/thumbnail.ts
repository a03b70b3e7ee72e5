// Object thumbnails. They share one renderer, because browsers limit the number of WebGL contexts.

import * as THREE from "three";
import type { StoredObject } from "../api";
import { createLights, createTwinMesh } from "./meshes";

/** Objects up to this diagonal are drawn at the same scale, so that their sizes can be compared. */
const COMMON_SCALE_DIAGONAL_M = 0.17;

let renderer: THREE.WebGLRenderer | null | undefined;

export function renderThumbnail(twin: StoredObject, canvas: HTMLCanvasElement) {
  try {
    if (renderer === undefined) renderer = new THREE.WebGLRenderer({ antialias: true, alpha: true });
  } catch {
    // Without WebGL the list has no thumbnails. The object page reports the cause.
    renderer = null;
  }
  if (!renderer) return;
  const camera = new THREE.PerspectiveCamera(20, canvas.width / canvas.height, 0.05, 10);
  camera.up.set(0, 0, 1);
  camera.position
    .set(0.8, -1, 0.75)
    .setLength(2.5 * Math.max(COMMON_SCALE_DIAGONAL_M, Math.hypot(...twin.size_m)));
  camera.lookAt(0, 0, 0);
  const scene = new THREE.Scene().add(createTwinMesh(twin), ...createLights());
  renderer.setSize(canvas.width, canvas.height, false);
  renderer.render(scene, camera);
  canvas.getContext("2d")?.drawImage(renderer.domElement, 0, 0);
  scene.traverse((node) => (node as Partial<THREE.Mesh>).geometry?.dispose());
}
