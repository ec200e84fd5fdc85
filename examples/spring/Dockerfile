# Build it from the repository's root, which has the Taskbell libraries:
#
#   docker build --file examples/spring/Dockerfile .

FROM maven:3-eclipse-temurin-17 AS build
WORKDIR /src
COPY LICENSE-APACHE LICENSE-MIT ./
COPY clients/java clients/java
COPY examples/spring examples/spring
RUN --mount=type=cache,target=/root/.m2,sharing=locked \
    mvn --batch-mode --file clients/java -DskipTests install \
    && mvn --batch-mode --file examples/spring package

FROM eclipse-temurin:17-jre
WORKDIR /app
COPY --from=build /src/examples/spring/target/shop.jar ./
USER 10001
EXPOSE 8080
ENTRYPOINT ["java", "-jar", "shop.jar"]
