package taskbell.test;

import taskbell.TaskType;

@TaskType("order.close")
record CloseOrder(long order) {}
