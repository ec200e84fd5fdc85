/**
 * What the Spring Boot starter and the test kit build on. Applications do not need it, and it may
 * change in any release.
 */
package taskbell.spi;
