package taskbell; final class Cron { static String check(String text) { return text; } }
