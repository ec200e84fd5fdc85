# Build it from the repository's root, which has the Taskbell library:
#
#   docker build --file examples/python/Dockerfile .

FROM python:3.11-slim
WORKDIR /app
COPY clients/python /src/taskbell
COPY examples/python/requirements.txt ./
RUN pip install --no-cache-dir /src/taskbell --requirement requirements.txt
COPY examples/python/app.py examples/python/orders.py ./
USER 10001
ENV LISTEN=0.0.0.0:8080
EXPOSE 8080
ENTRYPOINT ["python", "app.py"]
