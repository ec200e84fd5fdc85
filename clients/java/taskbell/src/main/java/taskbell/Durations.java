package taskbell; final class Durations { static String format(String name, java.time.Duration length) { return Json.text(length); } }
