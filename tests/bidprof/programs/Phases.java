// SPDX-License-Identifier: GPL-2.0

import java.io.File;

/** Works in first() until the file "second" exists, and then in second(). Says when each is hot. */
public class Phases {
    static volatile long sink;

    static long first(int count) {
        long sum = 0;
        for (int i = 0; i < count; i++) sum += i % 7;
        return sum;
    }

    static long second(int count) {
        long sum = 0;
        for (int i = 0; i < count; i++) sum += i % 11;
        return sum;
    }

    public static void main(String[] args) throws Exception {
        File order = new File("second");
        for (int round = 0; !order.exists(); round++) {
            sink = first(1_000_000);
            if (round == 100) new File("first_is_hot").createNewFile();
        }
        for (int round = 0; ; round++) {
            sink = second(1_000_000);
            if (round == 100) new File("second_is_hot").createNewFile();
        }
    }
}
