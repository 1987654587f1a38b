// SPDX-License-Identifier: GPL-2.0
import java.math.BigInteger;
import java.util.ArrayList;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

public class Mixed {
    static volatile Object sink;

    static int fibonacci(int n) {
        return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
    }

    public static void main(String[] arguments) {
        var pattern = Pattern.compile("n(\\d+)7");
        for (;;) {
            var names = new ArrayList<String>();
            for (int i = 0; i < 2000; i++)
                names.add(String.format("n%d", i * 7919 % 1000));
            sink = names.stream().sorted().filter(pattern.asPredicate())
                .map(String::toUpperCase).collect(Collectors.groupingBy(String::length));
            sink = BigInteger.valueOf(fibonacci(22)).pow(500).toString();
        }
    }
}
