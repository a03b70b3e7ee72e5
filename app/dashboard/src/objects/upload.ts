// Sample files, and the upload of selected files as an object.

import bottleUrl from "../../../../samples/bottle.stl?url";
import boxUrl from "../../../../samples/box.png";
import cameraUrl from "../../../../samples/camera.json?url";
import severalObjectsUrl from "../../../../samples/several.png";
import { api, buildMultipartOptions, unwrapData, type StoredObject } from "../api";
import type { FormValues } from "../ui/forms";

export interface UploadFiles {
  depth?: File;
  camera?: File;
  mesh?: File;
}

export const SAMPLES: { title: string; kind: string; files: Record<string, string> }[] = [
  { title: "Box", kind: "depth image", files: { "box.png": boxUrl, "camera.json": cameraUrl } },
  {
    title: "Three objects",
    kind: "depth image",
    files: { "several.png": severalObjectsUrl, "camera.json": cameraUrl },
  },
  { title: "Bottle", kind: "mesh", files: { "bottle.stl": bottleUrl } },
];

export const downloadFiles = (files: Record<string, string>) =>
  Promise.all(
    Object.entries(files).map(async ([name, url]) => new File([await (await fetch(url)).blob()], name)),
  );

function getFileRole({ name }: File): keyof UploadFiles {
  if (/\.(obj|stl|ply|glb)$/i.test(name)) return "mesh";
  return /\.(json|ya?ml|csv|txt)$/i.test(name) ? "camera" : "depth";
}

/**
 * Assign each selected file its role. A depth image and its camera file may be selected separately, but a
 * replacement image never inherits the previous camera file.
 */
export function assignFileRoles(selectedFiles: File[], previousFiles: UploadFiles): UploadFiles {
  const files: UploadFiles = Object.fromEntries(selectedFiles.map((file) => [getFileRole(file), file]));
  if (Object.keys(files).length < selectedFiles.length || (files.mesh && selectedFiles.length > 1))
    throw new Error("Add one object at a time: a mesh, or a depth image with its camera file.");
  if (files.mesh || (files.depth && previousFiles.depth)) return files;
  return { depth: previousFiles.depth, camera: previousFiles.camera, ...files };
}

export function uploadObject(
  { mesh, ...imageFiles }: UploadFiles,
  { unit, ...values }: FormValues,
): Promise<StoredObject> {
  return mesh
    ? unwrapData(api.POST("/v1/objects/from-mesh", buildMultipartOptions({ mesh, unit })))
    : unwrapData(api.POST("/v1/objects/from-depth", buildMultipartOptions({ ...imageFiles, ...values })));
}
