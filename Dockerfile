# Two targets: `service`, the default, and `robot`, which adds the camera's and the arm's drivers.
FROM node:26-trixie-slim AS node

FROM python:3.14-slim-trixie AS build
# The package build compiles the dashboard. Node links against libatomic.
RUN apt-get update && apt-get install --yes --no-install-recommends libatomic1
COPY --from=node /usr/local/bin/node /usr/local/bin/
COPY --from=node /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
RUN ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm
WORKDIR /source
COPY . .
RUN python -m pip wheel --no-cache-dir --no-deps --wheel-dir /wheel .
RUN python -m venv /opt/upend
RUN /opt/upend/bin/pip install --no-cache-dir --constraint constraints.txt "$(echo /wheel/*.whl)[postgres]"

FROM build AS build-robot
# pupil-apriltags has no wheel for this Python.
RUN apt-get update && apt-get install --yes --no-install-recommends cmake g++ gcc make
RUN /opt/upend/bin/pip install --no-cache-dir --constraint constraints.txt "$(echo /wheel/*.whl)[robot,ur]"

FROM python:3.14-slim-trixie AS base
RUN useradd --uid 1000 --create-home upend && install --directory --owner upend /data
# Off loopback, the server refuses to start without UPEND_API_KEY.
ENV PATH=/opt/upend/bin:$PATH UPEND_HOST=0.0.0.0 UPEND_PORT=8000 UPEND_DATA_DIR=/data MUJOCO_GL=disable
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s \
    CMD ["python", "-c", "import os, http.client as h; c = h.HTTPConnection('127.0.0.1', int(os.environ['UPEND_PORT'])); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["upend"]
CMD ["serve"]

FROM base AS robot
RUN apt-get update && apt-get install --yes --no-install-recommends libusb-1.0-0 && rm -r /var/lib/apt/lists/*
COPY --from=build-robot /opt/upend /opt/upend
USER 1000

FROM base AS service
COPY --from=build /opt/upend /opt/upend
USER 1000
