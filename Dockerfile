# Two images: `lab`, for the server and the CPU workers, and `device`, which has no TensorFlow.
FROM python:3.11-slim-bookworm AS base
RUN useradd --uid 10001 --create-home opverify \
    && install --directory --owner opverify --mode 700 /var/lib/opverify
ENV OPVERIFY_HOME=/var/lib/opverify OPVERIFY_LOG_FORMAT=json PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
ENTRYPOINT ["opverify"]

FROM base AS device
ARG RUNTIMES=MNN
RUN --mount=type=bind,target=/source,rw \
    pip install --constraint /source/constraints.txt --requirement /source/requirements-device.txt $RUNTIMES \
    && pip install --no-deps /source
USER opverify

FROM base AS lab
RUN --mount=type=bind,target=/source,rw pip install --constraint /source/constraints.txt "/source[all,s3]"
USER opverify
EXPOSE 8000
CMD ["serve", "--host", "0.0.0.0"]
