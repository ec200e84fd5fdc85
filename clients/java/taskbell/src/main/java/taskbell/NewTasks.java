package taskbell; final class NewTasks { static taskbell.spi.NewTask from(Draft draft, TaskClient client) { throw new UnsupportedOperationException(); } }
