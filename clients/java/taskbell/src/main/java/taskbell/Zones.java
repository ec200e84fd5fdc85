package taskbell; final class Zones { static final String DEFAULT = "GMT"; static String check(String zone) { return zone; } }
