# The image with your fleet's model file, which is usually too large for a ConfigMap.
ARG BASE=kernelmesh:local
FROM ${BASE}
COPY --chown=10001:10001 model.km /etc/kernelmesh/model.km
