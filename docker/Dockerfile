# Build from the repository's root: docker build -f docker/Dockerfile -t fl-peft .
FROM python:3.11-slim

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY conf /src/conf
COPY fl_peft /src/fl_peft
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src && rm -r /src

# A new named volume takes the owner of the folder that it is mounted on.
RUN useradd --create-home --uid 1000 fl \
    && install -d -o fl -g fl /runs /data /keys /home/fl/.cache
USER 1000
WORKDIR /home/fl
ENV PYTHONUNBUFFERED=1
EXPOSE 9092
CMD ["fl-peft", "--help"]
