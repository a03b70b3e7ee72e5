// A canvas with an orbit camera in the task frame (metres, z up). It renders only on request.

import * as THREE from "three";
import { OrbitControls } from "three/addons/controls/OrbitControls.js";
import { createLights } from "./meshes";

const MAX_PIXEL_RATIO = 2;
const MIN_UNZOOMED_ASPECT = 1.25;
const SHADOW_MAP_SIZE_PX = 1024;
const FIELD_OF_VIEW_DEG = 28;

export class Viewport {
  readonly scene = new THREE.Scene();
  private readonly camera = new THREE.PerspectiveCamera(FIELD_OF_VIEW_DEG, 1, 0.02, 30);
  private readonly renderer = new THREE.WebGLRenderer({ antialias: true, alpha: true });
  private readonly controls: OrbitControls;
  private readonly resizeObserver: ResizeObserver;
  private animationFrameId = 0;

  /** Aim the camera at `centre` from `cameraDirection`, so that a sphere of `radiusM` fills the view. */
  constructor(
    container: HTMLElement,
    centre: THREE.Vector3,
    cameraDirection: THREE.Vector3,
    radiusM: number,
  ) {
    const { camera, renderer } = this;
    renderer.shadowMap.enabled = true;
    container.append(renderer.domElement);

    const distanceM = radiusM / Math.tan(THREE.MathUtils.degToRad(FIELD_OF_VIEW_DEG / 2));
    camera.up.set(0, 0, 1);
    camera.position.copy(cameraDirection).setLength(distanceM).add(centre);
    this.controls = Object.assign(new OrbitControls(camera, renderer.domElement), {
      target: centre,
      minDistance: distanceM / 4,
      maxDistance: distanceM * 3,
      maxPolarAngle: Math.PI / 2,
      enableZoom: false,
    });
    this.controls.update();
    this.controls.addEventListener("change", () => this.requestRender());
    // The wheel zooms only while the canvas has focus. Otherwise it scrolls the page.
    container.onfocus = container.onblur = () =>
      (this.controls.enableZoom = document.activeElement === container);
    container.onkeydown = (event) => this.handleKeyDown(event);

    this.addLights(centre, radiusM);

    this.resizeObserver = new ResizeObserver(() => {
      const { clientWidth: width, clientHeight: height } = container;
      if (!width || !height) return;
      renderer.setPixelRatio(Math.min(devicePixelRatio, MAX_PIXEL_RATIO));
      renderer.setSize(width, height, false);
      camera.aspect = width / height;
      camera.zoom = Math.min(1, camera.aspect / MIN_UNZOOMED_ASPECT);
      camera.updateProjectionMatrix();
      this.requestRender();
    });
    this.resizeObserver.observe(container);
  }

  private addLights(centre: THREE.Vector3, radiusM: number) {
    const [ambientLight, directionalLight] = createLights();
    directionalLight.position.add(centre);
    directionalLight.target.position.copy(centre);
    directionalLight.castShadow = true;
    const shadowExtentM = 2 * radiusM;
    Object.assign(directionalLight.shadow.camera, {
      left: -shadowExtentM,
      right: shadowExtentM,
      top: shadowExtentM,
      bottom: -shadowExtentM,
      far: 3,
    });
    Object.assign(directionalLight.shadow, { normalBias: 0.001, radius: 2, intensity: 0.75 });
    directionalLight.shadow.mapSize.setScalar(SHADOW_MAP_SIZE_PX);
    this.scene.add(ambientLight, directionalLight, directionalLight.target);
  }

  private handleKeyDown(event: KeyboardEvent) {
    const { controls } = this;
    const moveCamera = {
      a: () => controls.rotateLeft(-0.2),
      d: () => controls.rotateLeft(0.2),
      w: () => controls.rotateUp(0.15),
      s: () => controls.rotateUp(-0.15),
      "+": () => controls.dollyIn(0.85),
      "-": () => controls.dollyOut(0.85),
    }[event.key];
    if (!event.ctrlKey && !event.metaKey && !event.altKey) moveCamera?.();
  }

  /** Render at the next animation frame. Repeated calls before it cause one render. */
  requestRender() {
    this.animationFrameId ||= requestAnimationFrame(() => {
      this.animationFrameId = 0;
      this.renderer.render(this.scene, this.camera);
    });
  }

  dispose() {
    cancelAnimationFrame(this.animationFrameId);
    this.resizeObserver.disconnect();
    this.controls.dispose();
    this.renderer.dispose();
    // Browsers limit the number of WebGL contexts. This releases the context and its GPU resources.
    this.renderer.forceContextLoss();
    this.renderer.domElement.remove();
  }
}
