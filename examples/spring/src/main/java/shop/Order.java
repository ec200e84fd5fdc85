package shop;

/** An order. It is {@code unpaid} at first, and ends either {@code paid} or {@code closed}. */
record Order(long id, String item, int quantity, String state) {}
