// The two 3D scenes: an object's twin, and a trial in its cell.

import * as THREE from "three";
import type { Frame, Side, StoredObject } from "../api";
import type { Scene } from "../trial/stream";
import { getThemeColor } from "../ui/theme";
import { createOutlinedMesh, createSolidMesh, createTable, createTwinMesh, parsePose } from "./meshes";
import { Viewport } from "./viewport";

const WALL_THICKNESS_M = 0.02;
const WALL_MARGIN_M = 0.13;
const CHAIN_WALL_WIDTH_M = 0.4;
/** The wall beside a twin, as fractions of the twin's diagonal. */
const TWIN_WALL_WIDTH_RATIO = 1.1;
const TWIN_WALL_CLEARANCE_RATIO = 0.1;
const ARROW_LENGTH_AT_LIMIT_M = 0.1;
const MIN_ARROW_FORCE_N = 0.2;
const MAX_ARROW_LENGTH_M = 0.2;
const ARROW_HEAD_LENGTH_M = 0.016;
/** A larger displacement in one step means that the object was replaced, so it is not interpolated. */
const MAX_INTERPOLATED_DISTANCE_M = 0.06;

function setInterpolatedPose(node: THREE.Object3D, previous: number[], next: number[], fraction: number) {
  const start = parsePose(previous);
  const end = parsePose(next);
  if (start.position.distanceTo(end.position) > MAX_INTERPOLATED_DISTANCE_M) fraction = 0;
  node.position.lerpVectors(start.position, end.position, fraction);
  node.quaternion.slerpQuaternions(start.quaternion, end.quaternion, fraction);
}

/** The gripper frame's origin is midway between the fingertips, and its z axis points to the wrist. */
function createGripperBodyMesh({ body_size_m, finger_size_m }: Scene["gripper"]): THREE.Mesh {
  const geometry = new THREE.BoxGeometry(...body_size_m);
  return createOutlinedMesh(geometry.translate(0, 0, finger_size_m[2] + body_size_m[2] / 2), "gripper");
}

/** Return the closed finger on the +x (`side` 1) or -x (`side` -1) side of the gripper frame. */
function createFingerMesh({ finger_size_m }: Scene["gripper"], side: number): THREE.Mesh {
  const [widthM, thicknessM, lengthM] = finger_size_m;
  const geometry = new THREE.BoxGeometry(thicknessM, widthM, lengthM);
  return createOutlinedMesh(geometry.translate((side * thicknessM) / 2, 0, lengthM / 2), "finger");
}

function createWallMesh(widthM: number, heightM: number): THREE.Mesh {
  const geometry = new THREE.BoxGeometry(WALL_THICKNESS_M, widthM, heightM);
  return createOutlinedMesh(geometry.translate(-WALL_THICKNESS_M / 2, 0, heightM / 2), "wall");
}

export class TwinViewport extends Viewport {
  private readonly twin: THREE.Group;
  private readonly wall: THREE.Mesh;
  private readonly wallGapM: number;

  constructor(container: HTMLElement, storedObject: StoredObject) {
    const [lengthM = 0, , heightM = 0] = storedObject.size_m;
    const diagonalM = Math.hypot(...storedObject.size_m);
    super(container, new THREE.Vector3(0, 0, heightM / 2), new THREE.Vector3(0.6, -1, 0.7), diagonalM * 0.62);

    this.wallGapM = diagonalM * TWIN_WALL_CLEARANCE_RATIO;
    this.twin = createTwinMesh(storedObject).translateZ(heightM / 2);
    this.wall = createWallMesh(diagonalM * TWIN_WALL_WIDTH_RATIO, heightM + this.wallGapM);
    this.wall.visible = false;
    this.scene.add(this.twin, this.wall, createTable(Math.max(0.15, lengthM * 1.6)));
  }

  /** Rotate the twin so that `side` faces the wall. Without `side`, show it in its own frame with no wall. */
  showSide(side: Side | undefined) {
    const [x = -1, y = 0] = side?.toward_wall ?? [];
    this.twin.rotation.z = Math.PI - Math.atan2(y, x);
    this.wall.position.x = new THREE.Box3().setFromObject(this.twin, true).min.x - this.wallGapM;
    this.wall.visible = !!side;
    this.requestRender();
  }
}

export class CellViewport extends Viewport {
  private readonly object: THREE.Group;
  private readonly gripper = new THREE.Group();
  private readonly fingers: THREE.Mesh[];
  private readonly forceArrow = new THREE.Group();
  private readonly arrowShaft: THREE.Mesh;
  private readonly arrowHead: THREE.Mesh;

  constructor(container: HTMLElement, { object, wall, gripper }: Scene, isChained: boolean) {
    const lengthM = object.size_m[0];
    const radiusM = (isChained ? 0.19 : 0.095) + lengthM * 0.42;
    const centre = new THREE.Vector3(radiusM * 0.68, 0, radiusM * 0.54);
    super(container, centre, new THREE.Vector3(0.42, -1, 0.36), radiusM);

    this.fingers = [1, -1].map((side) => createFingerMesh(gripper, side));
    this.gripper.add(createGripperBodyMesh(gripper), ...this.fingers);

    // Disable the depth test, because the arrow is often inside the fingers.
    const arrowMaterial = new THREE.MeshBasicMaterial({
      color: getThemeColor("force"),
      depthTest: false,
      transparent: true,
    });
    this.arrowShaft = new THREE.Mesh(
      new THREE.CylinderGeometry(0.0018, 0.0018, 1).translate(0, 0.5, 0),
      arrowMaterial,
    );
    this.arrowHead = new THREE.Mesh(
      new THREE.ConeGeometry(0.0058, ARROW_HEAD_LENGTH_M).translate(0, ARROW_HEAD_LENGTH_M / 2, 0),
      arrowMaterial,
    );
    this.forceArrow.add(this.arrowShaft, this.arrowHead);
    this.forceArrow.renderOrder = 1;

    const wallWidthM = isChained ? CHAIN_WALL_WIDTH_M : object.size_m[1] + WALL_MARGIN_M;
    this.object = createSolidMesh(object.parts);
    this.object.visible = this.gripper.visible = this.forceArrow.visible = false;
    this.scene.add(
      createTable(radiusM * 3, 0),
      createWallMesh(wallWidthM, wall.height_m),
      this.object,
      this.gripper,
      this.forceArrow,
    );
  }

  /** Show the state interpolated between `previous` (`fraction` 0) and `next` (`fraction` 1). */
  showFrame(previous: Frame, next: Frame, fraction: number, forceLimitN: number) {
    this.object.visible = this.gripper.visible = true;
    setInterpolatedPose(this.object, previous.object_pose, next.object_pose, fraction);
    setInterpolatedPose(this.gripper, previous.gripper_pose, next.gripper_pose, fraction);
    const openingM = THREE.MathUtils.lerp(previous.finger_width_m, next.finger_width_m, fraction);
    this.fingers.forEach((finger, index) => (finger.position.x = (index ? -openingM : openingM) / 2));

    const force = new THREE.Vector3(...previous.force_n).lerp(new THREE.Vector3(...next.force_n), fraction);
    const lengthM = Math.min((force.length() / forceLimitN) * ARROW_LENGTH_AT_LIMIT_M, MAX_ARROW_LENGTH_M);
    this.forceArrow.visible = force.length() > MIN_ARROW_FORCE_N;
    this.forceArrow.position.copy(this.gripper.position);
    this.forceArrow.quaternion.setFromUnitVectors(new THREE.Vector3(0, 1, 0), force.normalize());
    this.arrowShaft.scale.y = this.arrowHead.position.y = Math.max(lengthM, 1e-4);
    this.requestRender();
  }
}
