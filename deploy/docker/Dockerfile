# Build in the repository root: docker build -f deploy/docker/Dockerfile -t daskcluster .
FROM python:3.13-slim

# rasterio's wheel needs expat.
RUN apt-get update && apt-get install --yes --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/*
COPY . /src
RUN pip install --no-cache-dir "/src[all]" && rm -rf /src && useradd --create-home --uid 1000 dask

# Kernels are compiled for each node's CPU, into a folder of its own. The allocator keeps a few
# freed blocks, which Dask's default would make it fault in again on every read.
ENV NUMBA_CACHE_DIR=/tmp/numba \
    MPLCONFIGDIR=/tmp/matplotlib \
    MALLOC_TRIM_THRESHOLD_=67108864 \
    MALLOC_MMAP_THRESHOLD_=33554432
USER dask
WORKDIR /home/dask
CMD ["daskcluster", "--help"]
