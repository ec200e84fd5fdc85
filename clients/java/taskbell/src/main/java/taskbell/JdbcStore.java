package taskbell;
import taskbell.spi.*;
record JdbcStore(ConnectionSource source, WakeUps wakeUps) implements TaskStore {
  public java.util.Set<String> insert(java.util.List<NewTask> tasks) { throw new UnsupportedOperationException(); }
  public boolean reschedule(String id, Schedule schedule) { throw new UnsupportedOperationException(); }
  public boolean pause(String id) { throw new UnsupportedOperationException(); }
  public boolean resume(String id) { throw new UnsupportedOperationException(); }
  public boolean delete(String id) { throw new UnsupportedOperationException(); }
}
