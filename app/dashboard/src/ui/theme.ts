// Style sheet colors and media preferences, for canvas rendering.

import { useEffect, useState } from "preact/hooks";

export const getThemeColor = (name: string) =>
  getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

/** Track the color scheme. A canvas must be redrawn when it changes. */
export function useIsDarkMode(): boolean {
  const [darkModeQuery] = useState(() => matchMedia("(prefers-color-scheme: dark)"));
  const [isDarkMode, setIsDarkMode] = useState(darkModeQuery.matches);
  useEffect(() => {
    darkModeQuery.onchange = () => setIsDarkMode(darkModeQuery.matches);
    return () => void (darkModeQuery.onchange = null);
  }, []);
  return isDarkMode;
}

export const prefersReducedMotion = () => matchMedia("(prefers-reduced-motion: reduce)").matches;
