import { defineConfig } from "vite";

export default defineConfig({
  // Use relative URLs, so that a proxy may serve Upend under a prefix.
  base: "./",
  build: {
    outDir: "../upend/static",
    emptyOutDir: true,
    // The page fetches the samples, and its content security policy forbids data: URLs.
    assetsInlineLimit: 0,
    chunkSizeWarningLimit: 2000,
    reportCompressedSize: false,
    license: { fileName: "third-party-licenses.md" },
    rolldownOptions: { input: ["index.html", "docs.html"], checks: { bundlerTimings: false } },
  },
});
