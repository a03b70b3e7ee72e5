// The API reference at /docs.

// @ts-expect-error The package has no types.
import SwaggerUI from "swagger-ui-dist/swagger-ui-es-bundle.js";
import "swagger-ui-dist/swagger-ui.css";

SwaggerUI({
  dom_id: "#reference",
  url: "openapi.json",
  deepLinking: true,
  // The validator badge would send the document's URL to another host.
  validatorUrl: null,
  // This page is public but openapi.json needs a key, so redirect to the dashboard's sign-in form.
  responseInterceptor(response: Response) {
    if (response.status === 401 && response.url.endsWith("openapi.json")) location.replace("./");
    return response;
  },
});
